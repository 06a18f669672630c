"""What a program does with each kind of unpickled object. Each use returns a list of results."""

import dataclasses

import numpy as np

from tensortach import nn

X = (2 * np.sin(np.arange(48) ** 2)).astype(np.float32).reshape(12, 4)
TOKENS = np.arange(10).reshape(2, 5) % 7


def train_step(model, optimizer):
    optimizer.zero_grad()
    nn.mse_loss(model(X), X).backward()
    optimizer.step()


def use_mlp(mlp):
    results = [mlp.layer_sizes, mlp.activations, *mlp.weights, *mlp.biases, mlp.predict(X)]
    results += [mlp(X, precision) for precision in ("float32", "float16", "int8")]
    history = mlp.fit(X, mlp.predict(X), epochs=1)
    return [*results, history["loss"], mlp(X)]


def use_module(module, call):
    results = [list(module.state_dict()), call(module).numpy()]
    results += [[parameter.requires_grad for parameter in module.parameters()]]
    results += [call(module.freeze()).numpy()]
    (call(module.unfreeze()) ** 2).mean().backward()
    return results + [parameter.grad.numpy() for parameter in module.parameters()]


def use_optimizer(pair):
    train_step(*pair)
    return [parameter.numpy() for parameter in pair[0].parameters()]


def use_tensors(tensors):
    results = [(tensor * 2).numpy() for tensor in tensors]
    return results + [tensor.grad.numpy() for tensor in tensors if tensor.requires_grad]


def use_stats(stats):
    results = []
    for each in stats:
        fields = [field.name for field in dataclasses.fields(each) if field.name != "children"]
        results += [each[name] for name in fields] + use_stats(getattr(each, "children", ()))
    return results


def use_profiler(profiler):
    profiler.record("later", 1)
    return [profiler.enabled, list(profiler.dropped.values()), *use_stats(profiler.tree())]


USES = {
    "mlp": use_mlp,
    "module": lambda module: use_module(module, lambda model: model(X)),
    "attention": lambda module: use_module(module, lambda model: model(X[None])[0]),
    "tokens": lambda module: use_module(module, lambda model: model(TOKENS)),
    "optimizer": use_optimizer,
    "tensors": use_tensors,
    "profiler": use_profiler,
    "stats": use_stats,
    "memory": lambda tracker: [tracker.peak(), tracker.report()["checkpoints"][0]["name"]],
}
