"""Compressed copies of a subject. Each is made block by block inside its original's passes, and never stored."""

from typing import Any

from repeval_spark import limits
from repeval_spark.engine import Steps, Subject, Summary, Table
from repeval_spark.errors import InputError
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.compression import Compression
from repeval_spark.options.compress import stages_of


def copy_of(original: Subject, text: str) -> dict[str, Any]:
    """What to give the copy's subject. Its samples are the original's, compressed, so it takes no pass to draw them."""
    stages, dimension = stages_of(text), original["table"].dimension
    settings = original["settings"]
    for name, kept in stages:
        if kept > dimension:
            raise InputError(
                f"compress has {name}:{kept}, but there are only {dimension} dimensions to cut. Keep fewer."
            )
        dimension = kept or dimension

    def compression() -> Steps[Compression]:
        return Compression.fitted(stages, (yield [(original, "sample")])[0].head(limits.EXACT_ROWS), settings.dot)

    def same(name: str) -> Summary:
        return Summary.of(lambda: (yield [(original, name)])[0], passes=0)

    def changed(name: str) -> Summary:
        def make(compression: Compression) -> Steps[Block | Table]:
            (made,) = yield [(original, name)]
            if name == "query_vectors" and settings.queries is not None:
                return compression.for_queries()(made)
            return compression(made) if isinstance(made, Block) else made.mapped(compression, dimension)

        return Summary.of(make, passes=0)

    given = {name: same(name) for name in ("usable", "labelled", "class_sizes", "documents_found", "namesakes")}
    given |= {
        name: changed(name)
        for name in ("checked_table", "sample", "labelled_sample", "query_vectors", "far_rows", "table")
    }
    return given | {"compression": Summary.of(compression, passes=0)}


def bytes_per_vector(subject: Subject, form: str | None) -> float:
    """As the vectors were given, or as their compression stores them."""
    sample, compression = subject["sample"], subject.get("compression")
    bits = {"bits": 1, "int8": 8, "float16": 16}.get(form or "", 8 * sample.vectors.itemsize)
    return -(-sample.dimension * ((compression.bits or 32) if compression else bits) // 8)
