"""HTML and SVG rendering for notebooks and the report."""
