"""Beam's other ways in: YAML, and the transforms that need a schema."""

import json
import signal
from pathlib import Path

import apache_beam as beam
import pytest

import wellhead
import wellhead.yaml
from support.kills import on_prism
from support.pipelines import pipeline
from support.scripts import arrive, block, lines_in, running, started, status

pytestmark = pytest.mark.usefixtures("inbox")

MAIN = ("-m", "apache_beam.yaml.main", "--yaml_pipeline_file=job.yaml")
NAMES = {name.replace("From", "").replace("To", ""): name for name in wellhead.yaml.__all__}
STATE = {"path": "jobs.db", "name": "job"}


def run_yaml(*steps, shape="chain"):
    transforms = {name: f"wellhead.yaml.{own}" for name, own in NAMES.items()}
    providers = [{"type": "python", "config": {}, "transforms": transforms}]
    job = {"providers": providers, "pipeline": {"type": shape, "transforms": steps}}
    Path("job.yaml").write_text(json.dumps(job))
    with started(*MAIN, "--runner=FnApiRunner", with_yaml=True) as script:
        script.ends_with(0)


def step(kind, given=None, name=None, **config):
    more = {"input": given, "name": name}
    return {"type": kind, "config": config} | {key: it for key, it in more.items() if it}


@pytest.mark.slow
@on_prism
def test_the_readmes_job_runs_from_yaml_and_survives_a_kill(flags):
    Path("job.yaml").write_text(block("docs/yaml.md", "yaml"))
    arrive("inbox/a.csv", "user,amount,at\nann,1,2026-01-31 12:00:10\nann,2,2026-01-31 12:01:10\n")
    with started(*MAIN, *flags, "--streaming", with_yaml=True) as job:
        job.wait_for(lambda: lines_in("out"), "the first window")
        job.send(signal.SIGKILL)
    assert status()["status"] == "killed"
    arrive("inbox/b.csv", "user,amount,at\nann,4,2026-01-31 12:01:50\nbob,8,2026-01-31 12:02:10\n")
    with started(*MAIN, *flags, "--streaming", with_yaml=True) as job:
        job.wait_for(lambda: "ann,6" in lines_in("out"), "the second window")
        job.stop()
    assert lines_in("out") == ["ann,1", "ann,6", "user,total", "user,total"]


@pytest.mark.slow
def test_rows_go_through_beams_own_transforms_and_bad_ones_aside():
    arrive("in/a.csv", "user;amount;day\nann;1;2026-01-31\nbob;x;\ncat;3;\n")
    settings = {"format": {"type": "csv", "delimiter": ";"}, "error_handling": {"output": "bad"}}
    schema = {"user": "str", "amount": "int", "day": "date?"}
    fields = {"user": "user", "twice": "2 * amount", "day": "str(day)"}
    read = {"file_pattern": "in", "schema": schema, "follow": False, "state": STATE, **settings}
    for _ in range(2):
        run_yaml(
            step("ReadFiles", **read),
            step("MapToFields", "ReadFiles.good", language="python", fields=fields),
            step("WriteFiles", "MapToFields", "Good", folder="good", state=STATE),
            step("WriteFiles", "ReadFiles.bad", "Bad", folder="bad", state=STATE),
            shape="composite",
        )
    assert [[*json.loads(it).values()] for it in lines_in("good")] == [
        ["ann", 2, "2026-01-31"],
        ["cat", 6, "None"],
    ]
    assert [json.loads(line)["line"] for line in lines_in("bad")] == [3]


@pytest.mark.slow
def test_a_log_goes_to_kafka_and_from_there_to_another_topic_and_to_files(kafka):
    first, second = kafka.topic(), kafka.topic()
    Path("app.log").write_text("é one\nskip\n")
    for _ in range(2):
        run_yaml(
            step("TailFiles", file_pattern="app.log", follow=False, state=STATE),
            step("Filter", language="python", keep="text != 'skip'"),
            step(
                "WriteKafka",
                producer_config=kafka.config,
                topic=first.name,
                format="jsonl",
                key="offset",
            ),
            step("Commit", state=STATE),
        )
    read = {"consumer_config": kafka.config, "start": "earliest", "follow": False}
    run_yaml(
        step("ReadKafka", topics=[first.name], **read),
        step("MapToFields", fields={"key": "key", "value": "value"}),
        step("WriteKafka", producer_config=kafka.config, topic=second.name),
    )
    assert [record.key() for record in second.records()] == [b"0"]
    run_yaml(
        step("ReadKafka", topics=[second.name], format="jsonl", schema={"text": "str"}, **read),
        step("WriteFiles", folder="out", format="csv"),
    )
    assert lines_in("out") == ["text", "é one"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"state": "jobs.db"}, "state must be a mapping"),
        ({"schema": {"user": "text"}}, "type of the field 'user'"),
        ({"schema": {True: "str"}}, "its keys as text"),
        ({"format": {"delimiter": ";"}}, "type of a format"),
        ({"error_handling": {"output": "good"}}, "another name"),
        ({"batches": True}, "batches must be arrow"),
        ({}, "rows need a schema"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(config, cause):
    with pytest.raises(ValueError, match=cause):
        pipeline() | wellhead.yaml.ReadFiles(file_pattern="in/*.csv", **config)


WITH_SCHEMAS = """
once = wellhead.after_iterations(1)
lines = p | wellhead.TailFiles("in/*", follow=False)
files = p | wellhead.MatchContinuously("in/*", termination=once)
batches = p | wellhead.ReadFiles("in/*", batches="arrow", follow=False)
counts = batches | wellhead.Aggregate("text", n=("*", "count"))
sums = lines | beam.GroupBy("path").aggregate_field("offset", sum, "total")
sums |= beam.Select("path", "total")
chosen = files | beam.Select("size_in_bytes")
for name in ("lines", "files", "counts", "sums", "chosen"):
    rows = vars()[name]
    rows.is_bounded = True
    rows | name >> beam.io.WriteToJson(f"{name}/part")
"""


@pytest.mark.slow
def test_the_results_of_the_sources_can_be_grouped_selected_and_written_as_json():
    arrive("in/a.txt", "x\nx\n")
    with running(WITH_SCHEMAS, "--runner=FnApiRunner", with_yaml=True) as job:
        job.ends_with(0)

    def rows(name):
        return list(map(json.loads, lines_in(name)))

    assert rows("lines") == [{"path": "in/a.txt", "offset": n, "text": "x"} for n in (0, 2)]
    assert [(it["path"], it["size_in_bytes"]) for it in rows("files")] == [("in/a.txt", 4)]
    assert rows("counts") == [{"text": "x", "n": 2}]
    assert rows("sums") == [{"path": "in/a.txt", "total": 2}]
    assert rows("chosen") == [{"size_in_bytes": 4}]


@pytest.mark.parametrize("read", [wellhead.TailFiles, wellhead.MatchContinuously])
def test_a_schema_changes_no_coder_that_a_savepoint_depends_on(read):
    def takes_anything(element: tuple[str, int, str]) -> str:
        return element

    elements = pipeline() | read("in/*")
    elements | beam.Map(takes_anything)
    pairs = elements | beam.Map(lambda element: (element.path, element))
    coder = beam.coders.registry.get_coder(pairs.element_type)
    assert coder == beam.coders.TupleCoder([beam.coders.FastPrimitivesCoder()] * 2)
