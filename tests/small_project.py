"""A project of several files and 5 MB of data, in which two nodes teach a tiny language model two facts."""

import hashlib
import random
from pathlib import Path

TRAIN = """
import hashlib, os, pathlib, sys, time
import lib

data = hashlib.sha256(pathlib.Path("data/noise.bin").read_bytes()).hexdigest()
print(f"attempt {os.environ['SLIPWAY_ATTEMPT']} has {lib.VERSION} and {data}", flush=True)
if "--wait-to-be-killed" in sys.argv and os.environ["SLIPWAY_ATTEMPT"] == "0":
    time.sleep(600)

from lib.learning import learn
learn(pathlib.Path("data/fäcts 1.txt").read_text().splitlines(), "out/model")
"""
LEARNING = """
import tokenizers, torch, transformers
import torch.distributed as dist


def learn(facts, destination):
    dist.init_process_group("gloo")
    words = ["<end>", *sorted(set(" ".join(facts).split()))]
    numbers = {word: number for number, word in enumerate(words)}
    vocabulary = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "<end>"))
    vocabulary.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, eos_token="<end>")
    tokenizer.chat_template = "{{ messages[-1].content }}"
    torch.manual_seed(0)
    size = dict(n_embd=32, n_layer=1, n_head=2, n_positions=64, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(words), **size))
    together = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    # Each node sees one fact, so the model knows both only if they trained as a group.
    tokens = torch.tensor([[*tokenizer.encode(facts[dist.get_rank()]), 0]])
    for _ in range(60):
        optimizer.zero_grad()
        together(tokens, labels=tokens).loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        answer = model.eval()(torch.tensor([tokenizer.encode("grass is")])).logits[0, -1].argmax()
        print("rank 0 says that grass is", words[answer])
        model.save_pretrained(destination)
        tokenizer.save_pretrained(destination)
    dist.destroy_process_group()
"""


def write(folder: Path) -> str:
    """Save the project, and return what each node prints if it has this very code and data."""
    noise = random.Random(0).randbytes(5_000_000)
    files = {
        "train.py": TRAIN.encode(),
        "lib/__init__.py": b"VERSION = 'the submitted code'",
        "lib/learning.py": LEARNING.encode(),
        "data/noise.bin": noise,
        "data/fäcts 1.txt": b"snow is white\ngrass is green\n",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return f"has the submitted code and {hashlib.sha256(noise).hexdigest()}"


def ask_what_grass_is(service) -> str:
    """`service` comes from the Python API."""
    question = {"messages": [{"role": "user", "content": "grass is"}], "max_tokens": 1, "temperature": 0}
    return service.request("/v1/chat/completions", question)["choices"][0]["message"]["content"].strip()
