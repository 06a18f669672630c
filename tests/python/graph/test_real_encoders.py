"""Trained encoders from the hub, and each way to export a family of `transformers`."""

import json
import types

import numpy as np
import onnx
import pytest

import tensortach as tt
from manual_pages import ROOT, blocks
from tensortach.base.errors import InputError
from tensortach.graph.checking import relative_error
from tensortach.graph.pooling import pooled
from tensortach.onnx_io import hub, torch_export
from tensortach.onnx_io.reading import checking_session

pytestmark = pytest.mark.downloads

MINILM = "hf:Xenova/all-MiniLM-L6-v2"
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
FAMILIES = {
    "bert": {"vocab_size": 300, "intermediate_size": 64},
    "distilbert": {"vocab_size": 300, "hidden_dim": 64},
    "roberta": {"vocab_size": 300, "intermediate_size": 64},
    "mpnet": {"vocab_size": 300, "intermediate_size": 64},
    "vit": {"image_size": 32, "patch_size": 8, "intermediate_size": 64},
}


@pytest.fixture
def transformers():
    import transformers

    return transformers


@pytest.fixture
def sentences(monkeypatch):
    """A hundred and twenty real sentences, as MiniLM's padded inputs."""
    monkeypatch.syspath_prepend(ROOT / "tests/benchmarks")
    import encoder_models

    return encoder_models.padded_sentences(120)


def text_feed(names, *lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(5, 300, mask.shape)
    arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    return {name: arrays[name] for name in names}


def kinds(graph):
    return [node.kind for node in graph._program.nodes]


@pytest.mark.parametrize(
    ("stub", "pooling", "layers"),
    [
        (MINILM, None, 6),
        (MINILM, "mean", 6),
        ("hf:cross-encoder/ms-marco-MiniLM-L6-v2/model.safetensors", None, 6),
        (
            "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english/model.safetensors",
            None,
            6,
        ),
        ("hf:sentence-transformers/all-mpnet-base-v2/model.safetensors", "mean", 12),
    ],
)
def test_a_trained_encoder_agrees_with_onnx_runtime(stub, pooling, layers):
    graph, session = (
        tt.Graph.from_model(stub, pooling=pooling),
        checking_session(hub.download(stub)),
    )
    assert kinds(graph).count("attention") == layers
    assert ("leaves out the padding" in str(graph)) == (len(graph.outputs[0].shape) == 2)
    names = [value.name for value in graph.inputs]
    for lengths in ((1,), (7,), (128,), (512,), (3, 40, 1, 36), (0, 5)):
        feed = text_feed(names, *lengths)
        expected = session.run(None, feed)[0]
        expected = pooled(expected, feed, pooling) if pooling else expected
        assert relative_error(graph.run(feed)[0], expected) < 1e-4, lengths
    with pytest.raises(ValueError, match=r"51[24]"):
        graph.run(text_feed(names, 513))
    with pytest.raises(ValueError, match="index 99999"):
        graph.run(text_feed(names, 3) | {"input_ids": np.full((1, 3), 99999)})


def test_int8_keeps_the_directions_of_minilms_vectors(sentences, tmp_path):
    graph = tt.Graph.from_model(MINILM, pooling="mean")
    graph.save(path := tmp_path / "int8.safetensors", "int8")
    assert path.stat().st_size < 25e6
    (exact,) = graph.run(sentences)
    for rounded in (graph, tt.Graph.load(path)):
        assert (rounded.run(sentences, "int8")[0] * exact).sum(axis=1).mean() >= 0.995

    stub = f"{MINILM}/onnx/model_quantized.onnx"
    (ours,) = tt.Graph.from_model(stub, pooling="mean").run(sentences, "int8")
    theirs = pooled(checking_session(hub.download(stub)).run(None, sentences)[0], sentences, "mean")
    assert (ours * exact).sum(axis=1).mean() > (theirs * exact).sum(axis=1).mean()


def small_model(transformers, family, attention="eager"):
    import torch

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL, **FAMILIES[family])
    model = transformers.AutoModel.from_config(config, attn_implementation=attention).eval()
    if family == "vit":
        images = np.random.default_rng(0).standard_normal((5, 3, 32, 32), np.float32)
        return model, {"pixel_values": images[:2]}, {"pixel_values": images[2:]}
    names = ["input_ids", "attention_mask"]
    return model, text_feed(names, 7, 4), text_feed(names, 2, 20, 11)


def tensors(feed):
    import torch

    return {name: torch.from_numpy(array) for name, array in feed.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_module_takes_keywords_and_names_its_outputs(transformers, family):
    model, sample, feed = small_model(
        transformers, family, "eager" if family == "mpnet" else "sdpa"
    )
    graph, expected = tt.Graph.from_model(model, tensors(sample)), model(**tensors(feed))
    assert [value.name for value in graph.outputs] == list(expected)
    assert kinds(graph).count("attention") == 2
    for ours, theirs in zip(graph.run(feed), expected.values(), strict=True):
        assert relative_error(ours, theirs.detach()) < 1e-4


@pytest.mark.parametrize(
    ("family", "attention", "opset"),
    [
        (family, attention, opset)
        for family in FAMILIES
        for attention, opset in (
            ("eager", 14),
            ("sdpa", 17),
            ("eager", 18),
            ("sdpa", 18),
            ("sdpa", 23),
        )
        if (family, attention) != ("mpnet", "sdpa")
    ],
)
def test_each_export_is_fused(transformers, family, attention, opset, tmp_path):
    """Opsets from 18 on are dynamo's, and 23 has the Attention operator."""
    import torch

    model, sample, feed = small_model(transformers, family, attention)

    class Positional(torch.nn.Module):
        def forward(self, *values):
            return self.model(**dict(zip(sample, values, strict=True))).last_hidden_state

    module, path = Positional().eval(), tmp_path / "model.onnx"
    module.model = model
    axes = {0: "batch"} if family == "vit" else {0: "batch", 1: "sequence"}
    options = {"dynamo": opset >= 18, "opset_version": opset, "input_names": list(sample)}
    if options["dynamo"]:
        options["dynamic_shapes"] = ((axes,) * len(sample),)
    else:
        options["dynamic_axes"] = dict.fromkeys(sample, axes)
    with torch_export.silenced():
        torch.onnx.export(module, tuple(tensors(sample).values()), path, **options)
    source = onnx.load(path)
    assert any(node.op_type == "Attention" for node in source.graph.node) == (opset == 23)
    pooling = "cls" if family == "vit" else "mean"
    graph = tt.Graph.from_model(path, pooling=pooling)
    expected = pooled(module(*tensors(feed).values()).detach().numpy(), feed, pooling)
    assert relative_error(graph.run(feed)[0], expected) < 1e-4
    assert kinds(graph).count("attention") == 2
    assert kinds(graph).count("norm") == 5
    assert str(graph).count("dense gelu") == 2
    assert ("leaves out the padding" in str(graph)) == (family != "vit")


@pytest.fixture
def repository(transformers, tmp_path, monkeypatch):
    """The folder that stands in for hf:owner/name."""
    (folder := tmp_path / "0123abcd").mkdir()
    local = types.SimpleNamespace(
        hf_hub_download=lambda repository, file, revision=None: str(folder / file),
        list_repo_files=lambda repository: [path.name for path in folder.iterdir()],
        try_to_load_from_cache=lambda repository, file: None,
    )
    require = hub.require
    monkeypatch.setattr(hub, "require", lambda m: local if m == "huggingface_hub" else require(m))
    monkeypatch.setenv("TENSORTACH_HOME", str(tmp_path / "home"))
    return folder


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", ["distilbert", "vit"])
def test_a_repository_of_safetensors_is_exported_once(
    transformers, repository, family, exit_status
):
    model, _, feed = small_model(transformers, family)
    model.save_pretrained(repository)
    (ours,) = tt.Graph.from_model("hf:owner/name").run(feed)
    assert relative_error(ours, model(**tensors(feed)).last_hidden_state.detach()) < 1e-4
    (repository / "model.safetensors").write_bytes(b"")
    assert exit_status("convert", "hf:owner/name", str(repository / "out.safetensors")) == 0
    assert exit_status("race", "hf:owner/name", "--runtime", "tensortach") == 0


def test_a_repositorys_code_and_pickles_are_never_loaded(transformers, repository):
    small_model(transformers, "bert")[0].save_pretrained(repository)
    mark = repository / "ran"
    (repository / "own.py").write_text(f"open({str(mark)!r}, 'w').close()")
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_config(repository, model_type="own", auto_map=own)
    with pytest.raises(InputError, match="custom code"):
        tt.Graph.from_model("hf:owner/name")
    assert not mark.exists()
    (repository / "model.safetensors").rename(repository / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"no ONNX file and no model\.safetensors"):
        tt.Graph.from_model("hf:owner/name")


def test_a_head_without_weights_is_refused(transformers, repository):
    small_model(transformers, "bert")[0].save_pretrained(repository)
    edit_config(repository, architectures=["BertForSequenceClassification"])
    with pytest.raises(InputError, match="weights lack classifier"):
        tt.Graph.from_model("hf:owner/name")


def test_the_manuals_search_finds_the_sentence(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/encoders.md"
    exec("\n".join(block.code for block in blocks(page) if block.language == "python"), {})
    assert (
        capsys.readouterr().out.splitlines()[0].endswith("Reset your password from the login page.")
    )
