"""`hybridtc serve` as a process."""

import json
import os
import socket
import subprocess
import sys
import time

import httpx2
import pytest


def wait_until_closed(port):
    for _ in range(600):
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)
    pytest.fail("The server still accepts connections.")


@pytest.mark.parametrize("worker_count", [1, 2])
def test_workers_share_metrics_log_no_text_and_finish_requests_on_sigterm(saved_model, worker_count, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "hybridtc", "serve", saved_model, "--port", "0"]
    environment = os.environ | {"HYBRIDTC_API_KEY": "secret", "TMPDIR": str(tmp_path)}
    with (
        (log_path := tmp_path / "log").open("w") as log,
        subprocess.Popen(
            [*command, "--workers", str(worker_count)], stdout=log, stderr=log, env=environment
        ) as process,
    ):
        try:
            while "http://127.0.0.1:" not in (output := log_path.read_text()) and process.poll() is None:
                time.sleep(0.05)
            port = int(output.partition("http://127.0.0.1:")[2].split()[0])
            url, options = f"http://127.0.0.1:{port}", {"headers": {"Authorization": "Bearer secret"}, "timeout": 60}
            for _ in range(6):
                httpx2.post(
                    f"{url}/predict?q=confidential", json={"inputs": "confidential soup"}, **options
                ).raise_for_status()
            assert "hybridtc_texts_total 6.0" in httpx2.get(f"{url}/metrics", **options).text

            body = json.dumps({"inputs": "soup"}).encode()
            with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
                connection.sendall(
                    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret\r\n"
                    b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
                )
                assert b"100 Continue" in connection.recv(1000)
                process.terminate()
                wait_until_closed(port) if worker_count == 1 else time.sleep(1)
                connection.sendall(body)
                assert b'"label":"food"' in connection.makefile("rb").read()
            assert process.wait(60) == 0
        finally:
            process.terminate()
    output = log_path.read_text()
    assert "confidential" not in output and "Traceback" not in output and " torch" not in output
    assert list(tmp_path.iterdir()) == [log_path]


def test_unavailable_port_and_blank_api_key_are_errors(cli, saved_model, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = "serve", saved_model, "--port", listener.getsockname()[1]
        assert "change --host or --port" in cli(*arguments, expected_exit_code=1).stderr
        monkeypatch.setenv("HYBRIDTC_API_KEY", "")
        assert "HYBRIDTC_API_KEY is blank" in cli(*arguments, expected_exit_code=1).stderr
