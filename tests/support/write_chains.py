"""Random programs that write to parts of a few tensors, one write after another."""

import random

SHAPE = (7, 6, 8)


class _Writer:
    def __init__(self, seed, writes_input):
        self.random = random.Random(seed)
        self.lines = ["a = x * 2", self.random.choice(["b = torch.zeros_like(x)", "b = a.clone()", "b = y.clone()"])]
        self.targets = self.random.sample(
            ["a", "b", "y"] if writes_input else ["a", "b"], self.random.choice([1, 1, 2])
        )
        #: Copies that were taken along the way.
        self.kept = []

    def view(self, name):
        """An expression for a part of the tensor, and its shape."""
        text, shape = name, list(SHAPE)
        if self.random.random() < 0.15:
            text, shape = f"{text}.view(-1, {shape[2]})", [shape[0] * shape[1], shape[2]]
        for _ in range(self.random.choice([1, 1, 2, 3])):
            if not shape:
                break
            dim = self.random.randrange(len(shape))
            size, before = shape[dim], ":, " * dim
            kind = self.random.choice(["select", "select", "slice", "narrow", "transpose", "unsqueeze"])
            start = self.random.randrange(size)
            if kind == "select":
                text += f"[{before}{start - self.random.choice([0, size])}]"
                del shape[dim]
            elif kind == "slice":
                stop, step = start + self.random.randint(1, 4), self.random.choice([1, 1, 2])
                text += f"[{before}{start}:{stop}:{step}]"
                shape[dim] = len(range(size)[start:stop:step])
            elif kind == "narrow":
                shape[dim] = self.random.randint(1, min(2, size - start))
                text += f".narrow({dim}, {start}, {shape[dim]})"
            elif kind == "transpose":
                text += f".transpose(0, {dim})"
                shape[0], shape[dim] = shape[dim], shape[0]
            else:
                text += f".unsqueeze({dim})"
                shape.insert(dim, 1)
        return text, shape

    def values(self, shape):
        """A fresh tensor that broadcasts to `shape`, often made of what is being written to."""
        if self.random.random() < 0.1:
            return "torch.tensor(0.5)"
        fitting = [name for name, own in self.kept if own == shape]
        if fitting and self.random.random() < 0.5:
            return self.random.choice(fitting)
        for _ in range(200):
            text, own = self.view(self.random.choice(["x", *self.targets, *self.targets]))
            if own == shape:
                return self.random.choice(["{}.clone()", "({} * 0.5)", "({} + 1).sin()", "{}.softmax(0)"]).format(text)
        return f"{text}.mean()"

    def add_line(self):
        text, shape = self.view(self.random.choice(self.targets))
        kind = self.random.choice(["keep", "assign", "assign", "assign", "add", "add", "fill", "index"])
        if kind == "keep":
            name = f"k{len(self.kept)}"
            self.lines.append(f"{name} = {text}{self.random.choice(['.clone()', ' + 1'])}")
            self.kept.append((name, shape))
        elif kind == "index" and shape:
            values = self.values([1, *shape[1:]])
            ids, rows = f"torch.tensor([{self.random.randrange(shape[0])}])", f"{values}.expand({[1, *shape[1:]]})"
            forms = [f"[{ids}] = {values}", f".index_add_(0, {ids}, {rows})", f".index_fill_(0, {ids}, 2)"]
            self.lines.append(text + self.random.choice([*forms, f".index_copy_(0, {ids}, {rows})"]))
        elif kind == "fill":
            self.lines.append(text + self.random.choice([".zero_()", ".fill_(3)", ".mul_(0.5)"]))
        else:
            self.lines.append(f"{text}[...] {'=' if kind == 'assign' else '+='} {self.values(shape)}")


def random_chain(seed, length, writes_input):
    """The source of `chain(x, y)`, whose arguments have the sizes `SHAPE`. It never writes to `x`."""
    writer = _Writer(seed, writes_input)
    for _ in range(length):
        writer.add_line()
    outputs = ["a", "b", *(f"{name} * 2" for name, _ in writer.kept)]
    return "\n    ".join(["def chain(x, y):", *writer.lines, f"return {', '.join(outputs)}"])
