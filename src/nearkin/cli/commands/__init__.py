"""One module for each command, which `main` discovers. Its `COMMAND` is a function, or an app with subcommands.

Every module is imported at start-up, so it imports whatever needs NumPy, Numba or PyArrow inside the command's body.

A command's docstring is its --help text. `Args` omits the parameters whose annotation or option class has the help.
"""
