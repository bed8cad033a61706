from bootstrap.host.load import load_tools


def test_perftest_is_asked_where_it_will_be_run_from(tmp_path, monkeypatch):
    monkeypatch.setattr(load_tools, "_PATH", str(tmp_path))
    assert not load_tools.perftest_has_cuda()
    (program := tmp_path / "ib_write_bw").write_text("#!/bin/sh\necho ' --use_cuda_bus_id=<id>'\n")
    program.chmod(0o755)
    assert load_tools.perftest_has_cuda()
