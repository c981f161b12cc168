import sys

import pytest

from pgbm_experiments.common import exits


@pytest.mark.parametrize(
    ("error", "message"),
    [(MemoryError(), "Out of memory."), (OSError(), "OSError"), (ValueError("No rows."), "No rows.")],
)
def test_an_error_always_has_a_message(error, message, capsys, monkeypatch):
    monkeypatch.setattr(exits.signals, "STOPS", ())
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    with pytest.raises(SystemExit, match="1"), exits.cleanly("Stopped."):
        raise error
    assert capsys.readouterr().err.startswith(f"Error: {message}")
