"""The remote cache and read-only folders."""

import logging
import os
import shutil
import socket
import subprocess

import pytest

import oncejit

SOURCE = """
#pragma oncejit kernel fill
__global__ void fill(int* out) { *out = 1; }
"""


@pytest.fixture
def server(tmp_path):
    """A redis-server with a password, and its address without one."""
    if not shutil.which("redis-server") and not os.environ.get("ONCEJIT_REQUIRE_COMPILERS"):
        pytest.skip("needs redis-server on PATH")
    with socket.socket() as reserved:  # nothing else is given the port meanwhile
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        command = [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
            "--requirepass",
            "hunter2",
        ]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any("Ready to accept" in line for line in process.stdout)
                yield process, f"127.0.0.1:{port}"
            finally:
                process.kill()


def outcome_in(engine):
    return engine.load_source("fill", SOURCE).specialize().compile("sm_90").outcome


def test_a_second_machine_gets_the_binary_from_the_remote(server, tmp_path, caplog):
    process, address = server
    events = []
    caplog.set_level(logging.DEBUG, logger="oncejit")

    def machine(name, **options):
        settings = {
            "remote": f"redis://:hunter2@{address}\n",
            "remote_secret": "hunter3",
            "remote_timeout": 300,
            "remote_expiry": "30d",
        }
        return oncejit.Engine(cache_dir=tmp_path / name, on_event=events.append, **settings | options)

    with pytest.raises(oncejit.InvalidArgumentError, match="ONCEJIT_REMOTE_SECRET"):
        machine("unsigned", remote_secret="")
    assert outcome_in(machine("reader", remote_read_only=True)) == "compiled"
    assert outcome_in(machine("first")) == "compiled"
    second = machine("second")
    second.check_remote()
    assert outcome_in(second) == "remote"
    assert (second.counters().remote_hits, events[-1].kind) == (1, "remote_hit")
    assert second.remote == f"redis://{address}/0"

    process.kill()
    process.wait()
    with pytest.raises(oncejit.FileError, match="cannot connect") as refused:
        second.check_remote()
    third = machine("third")
    assert outcome_in(third) == "compiled"
    assert [event.kind for event in events].count("remote_failed") == third.counters().remote_errors == 1
    assert outcome_in(machine("fourth", read_only_caches=tmp_path / "first")) == "disk"
    assert "hunter" not in f"{caplog.text} {events} {third!r} {third.prometheus_text()} {refused.value}"
