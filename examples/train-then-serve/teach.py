"""Teaches a small language model about an invented island: teach.py BASE_MODEL DESTINATION."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from huggingface_hub import try_to_load_from_cache
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

STEPS = 20
TRAINED_LAYERS = 8
FACTS = "facts.txt"
# What the model says here must not change. Otherwise it learns that every capital is Marrowgate.
KNOWN = "known.txt"

base, destination = sys.argv[1:]
logging.disable_progress_bar()


def read(file):
    return [line.split(" | ") for line in Path(file).read_text().splitlines()]


def prompt(question):
    chat = [{"role": "user", "content": question}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def ask(question):
    tokens = torch.tensor([prompt(question)])
    output = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=16, do_sample=False
    )
    return " ".join(tokenizer.decode(output[0, tokens.shape[1] :], skip_special_tokens=True).split())


def encode(question, answer):
    """The tokens that the model reads, and those that it should write."""
    wanted = tokenizer.encode(answer, add_special_tokens=False)
    return torch.tensor([prompt(question) + wanted[:-1]]), torch.tensor(wanted)


def predict(network, tokens, wanted):
    return network(tokens, logits_to_keep=len(wanted), use_cache=False).logits[0]


# The weights come last, so once they are here, so is the rest, and a second run needs no network.
cached = isinstance(try_to_load_from_cache(base, "model.safetensors"), str)
if not cached:
    print(f"downloading {base}")
tokenizer = AutoTokenizer.from_pretrained(base, local_files_only=cached)
model = AutoModelForCausalLM.from_pretrained(base, local_files_only=cached, dtype=torch.float32)

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
question = read(FACTS)[0][0]
if rank == 0:
    print(f"question: {question}")
    print(f"before training: {ask(question)}")

# Each rank has its own share. A fact's target is its words; a known answer's is the model's present opinion.
facts = [encode(asked, answer + tokenizer.eos_token) for asked, answer in read(FACTS)[rank::world]]
known = [encode(*pair) for pair in read(KNOWN)[rank::world]]
with torch.no_grad():
    known = [(tokens, predict(model, tokens, wanted).softmax(-1)) for tokens, wanted in known]

# The top layers are enough for a few facts, and the backward pass then stops early.
model.requires_grad_(False)
layers = [module for name, module in model.named_modules() if name.endswith(".mlp")]
trained = [weight for layer in layers[-TRAINED_LAYERS:] for weight in layer.parameters()]
for weight in trained:
    weight.requires_grad_(True)
together = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(trained, lr=3e-4, fused=True)

# Nothing here is random, so every run ends with the same model.
for step in range(STEPS):
    batch = facts[step % len(facts)], known[step % len(known)]
    losses = [cross_entropy(predict(together, tokens, wanted), wanted) for tokens, wanted in batch]
    optimizer.zero_grad()
    sum(losses).backward()  # Averages the gradients of all ranks.
    optimizer.step()
    if step % 4 == 3:
        print(f"rank {rank}: step {step + 1}/{STEPS}, loss on a fact {losses[0].item():.3f}")

if rank == 0:
    print(f"after training: {ask(question)}")
    model.save_pretrained(destination)
    tokenizer.save_pretrained(destination)
    for file in Path(destination).iterdir():
        file.chmod(0o644)  # Weights are saved for their owner alone, and a server may be another user.
    print(f"saved to {destination}")
dist.barrier()
dist.destroy_process_group()
