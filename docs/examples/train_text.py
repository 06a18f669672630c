"""Train a small causal Transformer to predict the next character, then let it write.

    python docs/examples/train_text.py [STEPS]

The text is Python's language reference as the standard library ships it (pydoc_data.topics),
copyright the Python Software Foundation and under its licence.
"""

import sys
from pydoc_data.topics import topics

import numpy as np

import tensortach as tt
from tensortach import nn

CONTEXT, BATCH_SIZE = 64, 16


def train(model: tt.Transformer, tokens: np.ndarray, steps: int) -> list[float]:
    optimizer = tt.AdamW(model.parameters(), lr=5e-3)
    generator, losses = np.random.default_rng(0), []
    for step in range(1, steps + 1):
        starts = generator.integers(0, len(tokens) - CONTEXT, (BATCH_SIZE, 1))
        windows = tokens[starts + np.arange(CONTEXT + 1)]
        loss = nn.cross_entropy(model(windows[:, :-1]), windows[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step == 1 or step % 100 == 0:
            print(f"step {step:>5}   loss {loss:.3f}", flush=True)
    return losses


def continued(model: tt.Transformer, prompt: list[int], count: int) -> list[int]:
    generator, tokens = np.random.default_rng(0), list(prompt)
    for _ in range(count):
        logits = model(np.array([tokens[-CONTEXT:]])).data[0, -1]
        # The largest logit under Gumbel noise is a draw from the softmax; less noise is tamer.
        tokens.append(int(np.argmax(logits + 0.6 * generator.gumbel(size=len(logits)))))
    return tokens


def main(steps: int) -> list[float]:
    text = " ".join(" ".join(topics.values()).split())
    alphabet, tokens = np.unique(list(text), return_inverse=True)
    nn.manual_seed(0)
    model = tt.Transformer(
        len(alphabet),
        dim=64,
        num_heads=4,
        num_layers=2,
        ffn_dim=256,
        max_seq_len=CONTEXT,
        causal=True,
    )
    losses = train(model, tokens, steps)
    prompt = np.searchsorted(alphabet, list("The function ")).tolist()
    print("".join(alphabet[continued(model.eval().freeze(), prompt, 200)]))
    return losses


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1500)
