import csv
import subprocess

import pytest

from tests.support.docs_examples import REPOSITORY

# Any run counts as stable: these tests are about the protocol, not the speed.
BRIEFLY = "--measurement-mode count_windows --measurement-request-count 50 --stability-percentage 999"


def perf_analyzer(server, arguments):
    program = REPOSITORY / ".clients/perf_analyzer"
    command = [program, "-i", "http", "-u", f"127.0.0.1:{server.port}", *f"{BRIEFLY} {arguments}".split()]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)


@pytest.mark.parametrize(
    "arguments",
    [
        "-m affine --concurrency-range 4",
        "-m affine -x 1 -b 8 --async",
        "-m affine --input-data zero --input-tensor-format json --output-tensor-format json",
        "-m affine --request-rate-range 200",
        "-m shout --string-data hello",
        "-m nonzero --shape ids:5 --shape mask:5 --input-data zero",
        "-m recurrent --shape state:2,4,3 --shape step:4",
    ],
)
def test_it_measures_the_client_and_reads_the_servers_statistics(server, tmp_path, arguments):
    run = perf_analyzer(server, f"{arguments} -f {tmp_path}/report.csv")
    assert run.returncode == 0, run.stdout

    (report,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    for column in ("Inferences/Second", "Server Queue", "Server Compute Infer"):
        assert float(report[column]) > 0, run.stdout


def test_shared_memory_is_refused_by_name(server):
    run = perf_analyzer(server, "-m affine --shared-memory system")
    assert run.returncode != 0
    assert "The shared memory extension is not supported" in run.stdout
