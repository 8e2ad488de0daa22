from losscast.report.page import Block, Table, Text
from losscast.report.words import caution_blocks
from losscast.transformer.count import Count
from losscast.transformer.shape import Shape
from losscast.units import human


def shape_words(shape: Shape) -> str:
    return f"{shape.layers} layers of width {shape.width:,}, {shape.heads} heads, vocabulary {shape.vocab:,}"


def summary(count: Count) -> list[Block]:
    totals = {"total": count.total, "active": count.active, "body (no embedding or head)": count.body}
    parts = {name: size for name, size in count.parts.items() if size}
    flops = {
        "exact": count.flops_per_token,
        "6N": count.flops_per_token_6n,
        "Kaplan's table": count.flops_per_token_kaplan,
    }
    active = (f", of which each token uses {human(count.active)}") if (count.active < count.total) else ""
    return [
        Text(f"The model has {human(count.total)} parameters{active}.", "answer"),
        Text(f"It has {shape_words(count.shape)}."),
        Table(["part", "parameters"], [[name, f"{size:,}"] for name, size in (parts | totals).items()]),
        Table(
            [f"training FLOPs a token, context {count.context:,}", ""],
            [[name, f"{value:,.0f}"] for name, value in flops.items()],
        ),
        *caution_blocks(count.cautions),
    ]
