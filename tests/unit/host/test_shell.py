from bootstrap.host import shell


def test_only_the_end_of_a_huge_output_is_kept(monkeypatch):
    monkeypatch.setattr(shell, "MOST_OUTPUT", 1000)

    output = shell.attempt(["sh", "-c", "yes | head -c 1M; echo the cause"])

    assert len(output.out) == 1000
    assert shell.last_lines(output.out, 2) == "\n    y\n    the cause"
