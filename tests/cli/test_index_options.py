"""Options that the job commands accept and the index commands reject."""

import pytest


@pytest.mark.parametrize("flag", ["--memory 2GB", "--work-dir scratch"])
def test_index_add_rejects_a_job_only_option(nearkin, tmp_path, flag):
    (tmp_path / "rows.csv").write_text("text\nred iron kettle\n")
    assert "An index holds new rows in memory" in nearkin(f"index add rows.nk rows.csv {flag}", exit_code=1).err
