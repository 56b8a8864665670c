"""The SavedModel as TensorFlow Serving would meet it, and the client."""

import os
import shutil
import socket
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import stand_in_server
import tensorflow as tf
import tensorflow_text
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from tiny import GENERATED, ROOT, UNTIED, isolated, write_text

from t2t_sbd import Translator
from t2t_sbd.cli import query_server
from t2t_sbd.cli.line_reader import Line
from t2t_sbd.data.lines import read_lines
from t2t_sbd.export.client import Reply, connect

TEXTS = [
    *[source for source, _ in GENERATED.test_pairs(None)][:35],
    *list(read_lines(UNTIED / "val.en"))[:5],
    *[
        "",
        " \u3000",
        "\xa0The\xa0dog_sees\t我的\\猫 😀. ",
        "</s>",
        "The ma\u0308n sees\0 ２ cafe\u0301s.",
    ],
]
KINDS = ["bpe", "subwords"]

# Every op of ours beyond TensorFlow's core is in a TF-Text library that the stock server links.
TEXT_OPS = {
    "NormalizeUTF8",
    "SentencepieceOp",
    "SentencepieceTokenizeOp",
    "SentencepieceDetokenizeOp",
    "WordpieceTokenizeWithOffsets",
}

SESSION_SCRIPT = """
import sys, tensorflow as tf, tensorflow_text
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    meta = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1])
    signature = meta.signature_def["serving_default"]
    lines = sys.stdin.buffer.read().split(b"\\n")[:-1]
    feed = {signature.inputs["text"].name: lines}
    for text in session.run(signature.outputs["translation"].name, feed):
        sys.stdout.buffer.write(text + b"\\n")
assert "t2t_sbd" not in sys.modules
"""


class Export:
    def __init__(self, command, run, folder):
        self.run = run
        outcome = command("exporter", output_dir=run, export_dir=folder, check=True)
        self.folder = Path(outcome.out.strip())
        self.loaded = tf.saved_model.load(str(self.folder))
        self.signature = self.loaded.signatures["serving_default"]
        self.expected = Translator.load(run).translate(TEXTS)
        proto = saved_model_pb2.SavedModel.FromString((self.folder / "saved_model.pb").read_bytes())
        (self.meta,) = proto.meta_graphs

    def __call__(self, texts):
        return {k: v.numpy() for k, v in self.signature(text=tf.constant(texts, tf.string)).items()}

    def assert_gives_the_same(self, program):
        text = "".join(f"{line}\n" for line in TEXTS)
        done = subprocess.run(program, input=text, capture_output=True, encoding="utf-8")
        assert done.stdout.split("\n")[:-1] == self.expected, done.stderr[-2000:]


@pytest.fixture(scope="module")
def exports(command, sbd_run, untied_run, tmp_path_factory):
    runs = zip(KINDS, (sbd_run, untied_run), strict=True)
    return {kind: Export(command, run, tmp_path_factory.mktemp(kind)) for kind, run in runs}


@pytest.fixture(params=KINDS)
def export(exports, request):
    return exports[request.param]


def test_signature_fits_the_servers_batching(export):
    assert list(export.meta.meta_info_def.tags) == ["serve"]
    signature = export.meta.signature_def["serving_default"]
    found = {
        name: (tf.as_dtype(info.dtype).name, [d.size for d in info.tensor_shape.dim])
        for name, info in [*signature.inputs.items(), *signature.outputs.items()]
    }
    types = {"text": "string", "translation": "string", "score": "float32", "truncated": "bool"}
    assert found == {name: (dtype, [-1]) for name, dtype in types.items()}
    for texts in ([], [""], TEXTS):
        assert {len(column) for column in export(texts).values()} == {len(texts)}


def test_only_ops_that_the_server_links(exports):
    script = (
        "import tensorflow\nfrom tensorflow.python.client import pywrap_tf_session as c\n"
        "from tensorflow.core.framework.op_def_pb2 import OpList\n"
        "print(*(op.name for op in OpList.FromString(c.TF_GetBuffer(c.TF_GetAllOpList())).op))"
    )
    listed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    core = {op for op in listed.stdout.split() if "PyFunc" not in op and not op.startswith("Xla")}
    for export in exports.values():
        graph = export.meta.graph_def
        nodes = [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
        assert {"TopKV2"} <= {node.op for node in nodes} <= core | TEXT_OPS
        for holder in [*nodes, *graph.library.function]:
            assert not ("_XlaMustCompile" in holder.attr and holder.attr["_XlaMustCompile"].b)
        assert not any(node.device for node in nodes if "GPU" in node.device)


def test_warm_up_requests_are_real_protos_that_run(export):
    records = tf.data.TFRecordDataset(
        str(export.folder / "assets.extra/tf_serving_warmup_requests")
    )
    logs = [prediction_log_pb2.PredictionLog.FromString(record.numpy()) for record in records]
    requests = [log.predict_log.request for log in logs]
    assert {request.model_spec.signature_name for request in requests} == {"serving_default"}
    assert [len(export(tf.make_ndarray(r.inputs["text"]))["score"]) for r in requests] == [1, 8]


def test_a_bad_request_does_not_hurt_its_neighbours(export):
    bad = [b"\xff\xfe\xc3", b"\0", b"dog " * 500_000, b"x" * 2_000_000, b" " * 2_000_000 + b"dog"]
    bad += ["我".encode() * 500_000, b"cat " * 400]
    alone, mixed = export(TEXTS), export([*bad, *(text.encode() for text in TEXTS)])
    assert [text.decode() for text in mixed["translation"][len(bad) :]] == export.expected
    np.testing.assert_allclose(mixed["score"][len(bad) :], alone["score"], atol=1e-3)
    assert mixed["truncated"][2 : len(bad) - 1].all() and not alone["truncated"][35:42].any()
    assert all("\n" not in text.decode() for text in mixed["translation"])


def test_a_version_appears_whole_and_after_the_last(command, untied_run, monkeypatch):
    Path("export/99999999999").mkdir(parents=True)
    save, seen = tf.saved_model.save, []

    def watched(*arguments):
        save(*arguments)
        seen.extend(path.name for path in Path("export").iterdir() if path.name.isdecimal())

    monkeypatch.setattr(tf.saved_model, "save", watched)
    outcome = command("exporter", output_dir=untied_run, export_dir="export", check=True)
    assert (seen, outcome.out) == (["99999999999"], "export/100000000000\n")


def test_decoder_tries_an_export(command, exports, capfd):
    export = exports["bpe"]
    flags = {"saved_model": export.folder.parent, "decode_from_file": write_text("in", TEXTS)}
    assert command("decoder", **flags, check=True).out.splitlines() == export.expected
    assert capfd.readouterr().err == ""
    command("decoder", **flags, decode_hparams="beam_size=1").refused("exporter")


def test_an_export_whose_path_looks_like_a_pattern_loads(command, exports):
    export = exports["subwords"]
    said = command("exporter", output_dir=export.run, export_dir="export [v1]", check=True).err
    assert "'['" in said
    flags = {"saved_model": "export [v1]", "decode_from_file": write_text("in", TEXTS)}
    assert command("decoder", **flags, check=True).out.splitlines() == export.expected


def test_a_process_that_never_imports_the_package(exports):
    exports["bpe"].assert_gives_the_same(
        [sys.executable, "-c", SESSION_SCRIPT, exports["bpe"].folder]
    )


@pytest.mark.skipif("T2T_SBD_OLD_PYTHON" not in os.environ, reason="run by make test-serving-2.20")
def test_the_servers_generation_of_tensorflow(export):
    script = SESSION_SCRIPT.replace("\nwith", "\nassert tf.__version__.startswith('2.20')\nwith")
    export.assert_gives_the_same([os.environ["T2T_SBD_OLD_PYTHON"], "-c", script, export.folder])


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")
def test_the_c_api_with_xla_disabled(exports):
    folder = tf.sysconfig.get_lib()
    link = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-l:libtensorflow_cc.so.2"]
    source = [f"-I{tf.sysconfig.get_include()}", ROOT / "tests/native_loader.cc"]
    subprocess.run(
        ["g++", *source, "-o", "loader", *link, *tf.sysconfig.get_link_flags()], check=True
    )
    ops = Path(tensorflow_text.__file__).parent / "python/ops"
    names = ["normalize_ops", "sentencepiece_tokenizer", "wordpiece_tokenizer"]
    for export in exports.values():
        signature = export.meta.signature_def["serving_default"]
        tensors = [signature.inputs["text"].name, signature.outputs["translation"].name]
        libraries = [ops / f"_{name}.so" for name in names]
        export.assert_gives_the_same(["./loader", export.folder, *tensors, *libraries])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_client_against_the_stand_in(command, exports, protocol, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    export = exports["bpe"]
    with stand_in_server.serving(export.signature) as addresses:
        server = addresses[protocol]
        replies = connect(server, "ende", 60).translate(TEXTS)
        assert [reply.translation for reply in replies] == export.expected
        flags = {"server": server, "servable_name": "ende", "inputs_once": TEXTS[0]}
        assert command("query_server", **flags).out == f"{export.expected[0]}\n"
        cut = command("query_server", **flags | {"inputs_once": "dog " * 30_000})
        cut.refused("100,000 bytes")
        command("query_server", **flags | {"servable_name": "a/b?c"}).refused("not found")
        slow = command("query_server", **flags | {"servable_name": "slow"}, timeout_secs=0.2)
        slow.refused("within 0.2 s")
    nobody = f"{server.rpartition(':')[0]}:{free_port()}"
    command("query_server", **flags | {"server": nobody}).refused("answer from", nobody)


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="no such server on PATH")
def test_a_real_server(export):
    script = ROOT / "tests/real_server.py"
    export.assert_gives_the_same([*isolated(), sys.executable, script, export.folder.parent])


def test_the_originals_signature_answers_its_recorded_request(command, reference_runs, sbd_run):
    flags = {"signature": "tensor2tensor", "export_dir": "export"}
    command("exporter", output_dir=sbd_run, **flags).refused(".subwords")
    outcome = command("exporter", output_dir=reference_runs["checkpoint"], **flags, check=True)
    model = tf.saved_model.load(outcome.out.strip())
    example = bytes.fromhex("0a1f0a1d0a06696e7075747312131a110a0f0611be0a0403738e030e03b80d0201")
    reply = model.signatures["serving_default"](input=tf.constant([example]))
    assert reply["outputs"].dtype == tf.int32
    assert reply["outputs"].numpy().tolist() == [[7, 15, 1015, 4, 8, 179, 831, 13, 8, 2154, 2, 1]]
    assert reply["scores"].numpy() == pytest.approx([-1.823765], abs=1e-5)
    assert reply["batch_prediction_key"].numpy().tolist() == [[0]]


def test_the_client_sizes_its_requests_by_the_servers_pace(command, monkeypatch):
    clock, sizes = [0.0], []

    class Slow:
        def translate(self, texts):
            sizes.append(len(texts))
            clock[0] += sum(map(len, texts)) / 100
            return [Reply(text.upper(), 0.0, False) for text in texts]

    chunks = [["x" * 100] * 35, [""], ["short"] * 40]
    lines = [[Line(number, text) for number, text in enumerate(chunk)] for chunk in chunks]
    monkeypatch.setattr(query_server, "connect", lambda *_: Slow())
    monkeypatch.setattr(query_server, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(query_server.streams, "reading", lambda _: iter(lines))
    said = command("query_server", server="http://unused", servable_name="ende", check=True).out
    assert said.splitlines() == [text.upper() for chunk in chunks for text in chunk]
    assert sizes == [20, 5, 5, 5, 1, 32, 8]
