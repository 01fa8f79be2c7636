"""Embedding models: a real one behind OpenAI's client, and tiny ones for each way to pool."""

import json
import math
import shutil

import openai
import pytest

from slipway.runtime import LoadError
from slipway.runtime.embedding_protocol import EmbeddingRequest
from slipway.runtime.options import ModelServerOptions

CAT = "The cat sits on the mat."
PODS = "Kubernetes runs containers."
# How the vectors of sentence-transformers 6.3.0 begin.
BEGINNINGS = {CAT: [0.1342, -0.0329, -0.0248, 0.0414], PODS: [0.0697, 0.0402, 0.0212, -0.0177]}


@pytest.fixture(scope="module")
def server(start_server, minilm_folder):
    return start_server(minilm_folder, "minilm").ready()


def embed(server, given, **options):
    reply = server.client.embeddings.create(model="minilm", input=given, **options)
    assert [each.index for each in reply.data] == list(range(len(reply.data)))
    return [each.embedding for each in reply.data], reply.usage.total_tokens


def close_to(vector):
    return pytest.approx(vector, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_the_vectors_are_those_of_sentence_transformers_in_the_order_of_the_inputs(server, options):
    # Enough for two batches, of texts that need padding.
    texts = [PODS, *["word " * 200] * 10, CAT]
    vectors, tokens = embed(server, texts, **options)
    assert [vectors[0][:4], vectors[-1][:4]] == [close_to(BEGINNINGS[PODS]), close_to(BEGINNINGS[CAT])]
    assert (len(vectors[0]), math.hypot(*vectors[0])) == (384, close_to(1))
    assert tokens == 9 + 2020 + 9


def test_tokens_stand_for_their_text(server):
    cat = [101, 1996, 4937, 7719, 2006, 1996, 13523, 1012, 102]
    assert embed(server, cat) == embed(server, [cat]) == embed(server, CAT)


def test_fewer_dimensions_keep_the_direction_and_the_length(server):
    (vector,), _ = embed(server, CAT, dimensions=4)
    length = math.hypot(*BEGINNINGS[CAT])
    assert vector == pytest.approx([each / length for each in BEGINNINGS[CAT]], abs=1e-3)


def test_a_text_past_the_models_own_length_is_cut_only_on_request(server):
    with pytest.raises(openai.BadRequestError, match="Input 1 is longer than the model's context of 256"):
        embed(server, [CAT, "word " * 255])
    cut = embed(server, "word " * 100_000, extra_body={"truncate_prompt_tokens": -1})
    assert cut == embed(server, "word " * 254)


BAD = [
    ({"input": ""}, "Input 0 is empty"),
    ({"input": []}, "length >= 1"),
    ({"input": [CAT, []]}, "Input 1 is empty"),
    ({"input": [1, CAT]}, "mixes"),
    ({"input": [[30522]]}, "outside 0 to 30521"),
    ({"input": ["a"] * 2049}, "at most 2048"),
    ({"input": CAT, "dimensions": 385}, "only 384"),
    ({"input": CAT, "encoding_format": "int8"}, "encoding_format"),
    ({"input": CAT, "truncate_prompt_tokens": 1}, "leave room"),
    ({"input": CAT, "normalize": False}, "not supported"),
]


@pytest.mark.parametrize(("body", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_request_is_explained(server, body, cause):
    status, text = server.fetch("/openai/v1/embeddings", body)
    assert (status, cause in json.loads(text)["error"]["message"]) == (400, True), text


def test_a_chat_is_pointed_to_the_right_route(server):
    with pytest.raises(openai.BadRequestError, match=r"embedding model.*/v1/embeddings"):
        server.chat("Hi")


@pytest.fixture
def save(tmp_path, minilm_folder):
    """Saves a tiny encoder, followed by modules that are given as their kind and their settings."""

    def save_model(*modules, kind="BertModel"):
        import transformers

        sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
        network_class = getattr(transformers, kind)
        network = network_class(network_class.config_class(vocab_size=30522, **sizes)).eval()
        network.save_pretrained(tmp_path)
        for file in minilm_folder.glob("tokenizer*.json"):
            shutil.copy(file, tmp_path)
        listed = [{"type": "sentence_transformers.models.Transformer", "path": ""}]
        for name, settings in modules:
            listed.append({"type": f"sentence_transformers.models.{name}", "path": name})
            (tmp_path / name).mkdir()
            (tmp_path / name / "config.json").write_text(json.dumps(settings))
        if modules:
            (tmp_path / "modules.json").write_text(json.dumps(listed))
        return network

    return save_model


def load(folder):
    from slipway.runtime.embedder import Embedder, is_for_embeddings

    options = ModelServerOptions(str(folder), ["tiny"])
    assert is_for_embeddings(options)
    return Embedder(options)


async def three_tokens_beside_five(folder, network):
    """The short input's vector from a padded batch, and its three tokens' vectors from the network alone."""
    import torch

    embedder = load(folder)
    vectors = await embedder.embed(embedder.prepare(EmbeddingRequest(input=[[7, 8, 9], [5] * 5])), None)
    return vectors[0].tolist(), network.base_model(torch.tensor([[7, 8, 9]]))[0][0].detach()


POOLINGS = [
    ({"pooling_mode_cls_token": True}, lambda a, b, c: a),
    ({"pooling_mode": "lasttoken"}, lambda a, b, c: c),
    ({"pooling_mode_max_tokens": True}, lambda a, b, c: a.maximum(b).maximum(c)),
    ({"pooling_mode": ["weightedmean"]}, lambda a, b, c: (a + 2 * b + 3 * c) / 6),
    ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda a, b, c: (a + b + c) / math.sqrt(3)),
]


@pytest.mark.parametrize(("settings", "pool"), POOLINGS, ids=[str(settings) for settings, _ in POOLINGS])
async def test_the_models_own_pooling(save, tmp_path, settings, pool):
    vector, tokens = await three_tokens_beside_five(tmp_path, save(("Pooling", settings)))
    assert vector == close_to(pool(*tokens).tolist())


async def test_a_plain_encoder_gets_the_mean_and_no_longer_a_text_than_it_has_positions_for(save, tmp_path):
    vector, tokens = await three_tokens_beside_five(tmp_path, save(kind="RobertaForMaskedLM"))
    assert vector == close_to(tokens.mean(0).tolist())
    assert load(tmp_path).context == 510


async def test_dense_and_normalize_follow_the_pooling(save, tmp_path):
    import torch
    from safetensors.torch import save_file

    dense = {"in_features": 4, "out_features": 3, "activation_function": "torch.nn.modules.activation.Tanh"}
    network = save(("Pooling", {"pooling_mode": "mean"}), ("Dense", dense), ("Normalize", {}))
    weight = torch.randn(3, 4)
    save_file({"linear.weight": weight, "linear.bias": torch.ones(3)}, tmp_path / "Dense/model.safetensors")
    vector, tokens = await three_tokens_beside_five(tmp_path, network)
    expected = (weight @ tokens.mean(0) + 1).tanh()
    assert vector == close_to((expected / expected.norm()).tolist())


REFUSED = [
    ([], "BertForSequenceClassification", "only generates and embeds text"),
    ([("SpladePooling", {})], "BertModel", "is made of Transformer, SpladePooling"),
    ([("Pooling", {"pooling_mode": "median"})], "BertModel", "pooling mode median"),
    ([("Pooling", {}), ("Dense", {"in_features": 4, "out_features": 3})], "BertModel", "weights of Dense"),
]


@pytest.mark.parametrize(("modules", "kind", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_a_model_whose_vectors_would_be_wrong_is_refused(save, tmp_path, modules, kind, cause):
    save(*modules, kind=kind)
    with pytest.raises(LoadError, match=cause):
        load(tmp_path)
