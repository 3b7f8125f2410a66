from partita.graph.ir import Array

def convert(
    source: Array,
    target: Array,
    types: tuple[int, int],
    scales: tuple[float, float],
    matrices: tuple[int, int, int],
    portable: bool,
    /,
) -> None: ...
def look_up(pixels: Array, target: Array, tables: Array, /) -> None: ...
def instructions() -> str: ...
