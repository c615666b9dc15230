"""Statements that use tile instructions on one stage of a tile of 16-bit elements."""

from dataclasses import dataclass

from kptools.random_kernels.actions import load, mix, store
from kptools.random_kernels.context import Context


@dataclass(frozen=True)
class Tile:
    """`name` points to the first element, and `name_address` is its 32-bit shared address."""

    name: str
    row_count: int
    column_count: int
    pitches: tuple[int, ...]
    """In each configuration."""
    pitch: str

    def get_index(self, row: str, column: str) -> str:
        return f"(stage * {self.row_count} + ({row})) * {self.pitch} + ({column})"

    def get_pointer(self, row: str, column: str) -> str:
        return f"({self.name} + {self.get_index(row, column)})"


def _format_assembly(
    context: Context, template: str, operands: list[str], tile: Tile, index: str, offset: int = 0
) -> str:
    """An `asm` statement in which ADDRESS is element `index` of `tile`, plus `offset` bytes."""
    pointer, register, prefix = f"{tile.name} + {index}", f"%{len(operands)}", ""
    address = context.random.choice(
        [
            f'"r"(SHARED_ADDRESS({pointer}))',
            f'"r"({tile.name}_address + 2 * (u32)({index}))',
            f'"r"(convert_in_assembly({pointer}))',
            f'"l"({pointer})',
        ]
    )
    if address.startswith('"l"'):
        prefix, register = f".reg .u64 a; cvta.to.shared.u64 a, {register}; ", "a"
    inputs = [*(operand for operand in operands if not operand.startswith('"=')), address]
    if offset and context.chance(0.5):
        register += f" + %{len(operands) + 1}"
        inputs.append(f'"n"({offset})')
    elif offset:
        register += f"+{offset}"
    text = prefix + template.replace("ADDRESS", f"[{register}]")
    text = f"{{ {text} }}" if ".reg" in text else text
    outputs = [operand for operand in operands if operand.startswith('"=')]
    return f'asm volatile("{text}" : {", ".join(outputs)} : {", ".join(inputs)} : "memory");'


def generate_copy(context: Context, tile: Tile) -> str:
    """Fill the stage's columns from global memory, mostly with `cp.async`."""
    random, size = context.random, context.random.choice([4, 8, 16, 16, 16])
    row_length, length = tile.column_count * 2 // size, size // 2
    index = tile.get_index(f"i / {row_length}", f"i % {row_length} * {length}")
    cache = random.choice(["ca", "cg"]) if size == 16 else "ca"
    space, hint = random.choice(["shared", "shared::cta"]), random.choice(["", "", ".L2::128B"])
    copy = f"cp.async.{cache}.{space}.global{hint} ADDRESS, [%0]"
    element = {4: "u32", 8: "u32x2", 16: "u32x4"}[size]
    plain = f"*(any_{element} *)({tile.name} + {index}) = *(const any_{element} *)source;"
    builtin = f"__nvvm_cp_async_{cache}_shared_global_{size}"
    builtin += f"(TO_SHARED({tile.name} + {index}), TO_GLOBAL(source)"
    set_predicate = ".reg .pred p; setp.ne.b32 p, %1, 0;"
    source_bytes, is_enabled = f"i % 7 ? {size} : {random.choice([0, size // 2])}", "(int)(i % 5)"

    def format_copy(template: str, *operands: str) -> str:
        return _format_assembly(context, template, ['"l"(source)', *operands], tile, index)

    statements = [
        format_copy(f"{copy}, {size};"),
        format_copy(f"{copy}, %1, %2;", f'"n"({size})', f'"n"({size})'),
        format_copy(f"{copy}, {size}, %1;", f'"r"({source_bytes})'),
        format_copy(f"{set_predicate} {copy}, {size}, p;", f'"r"({is_enabled})'),
        format_copy(f"{set_predicate} @p {copy}, {size};", f'"r"({is_enabled})')
        + f"\nif (!{is_enabled}) {plain}",
        f"{builtin});",
        f"{builtin}, {source_bytes});",
        plain,
    ]
    body = f"const u32 *source = in + (i * 3 + step * 37) % 1024 * 4;\n{random.choice(statements)}"
    return context.loop(f"int i = t; i < {tile.row_count * row_length}; i += threads", body)


def _format_matrix_transfer(
    context: Context, opcode: str, count: int, tile: Tile, row: str, column: str, offset: int = 0
) -> str:
    """`ldmatrix` to, or `stmatrix` from, the registers `r`."""
    qualifiers = ["m8n8", f"x{count}", *["trans"] * context.chance(0.4), "shared"]
    if context.chance(0.5):
        context.random.shuffle(qualifiers)
    registers = "{" + ", ".join(f"%{number}" for number in range(count)) + "}"
    is_load = opcode == "ldmatrix"
    operands = [f'"{"=" * is_load}r"(r[{number}])' for number in range(count)]
    arguments = f"{registers}, ADDRESS" if is_load else f"ADDRESS, {registers}"
    template = f"{opcode}.sync.aligned.{'.'.join(qualifiers)}.b16 {arguments};"
    return _format_assembly(context, template, operands, tile, tile.get_index(row, column), offset)


def _loop_over_blocks(context: Context, tile: Tile, body: str, column_count: int) -> str:
    """Each wave visits the 16x16 blocks at `top` and `left` of its own rows."""
    inner = context.loop(f"int left = 0; left < {column_count}; left += 16", body)
    header = (
        f"int top = t / WAVE_SIZE * 16; top < {tile.row_count}; top += threads / WAVE_SIZE * 16"
    )
    return context.loop(header, inner, is_long=True)


def _choose_lane_row(context: Context) -> tuple[str, str]:
    """The row and column that each lane addresses in a 16x16 block."""
    return context.random.choice(
        [
            ("top + lane % 16", "left + lane / 16 * 8"),
            ("top + lane % 8 + lane / 16 * 8", "left + lane / 8 % 2 * 8"),
        ]
    )


def _generate_wmma_product(context: Context, tile: Tile) -> str:
    """Load both operands from the block at `top` and `left`, or from the 32x32 block around it."""
    random = context.random
    element, stride = random.choice(
        [("F16", ""), ("F16", ""), ("BF16", ""), ("S8", " * 2"), ("TF32", " / 2")]
    )
    shape, pointer = "m16n16k16", tile.get_pointer("top", "left")
    if element == "TF32":
        shape = "m16n16k8"
    elif min(tile.row_count, tile.column_count) >= 32 and context.chance(0.4):
        shape = random.choice(["m32n8k16", "m8n32k16"])
        pointer = tile.get_pointer("top & -32", "left & -32")
    orders = f"{random.randrange(2)}, {random.randrange(2)}"
    return f"WMMA_{element}({shape}, {orders}, (const int *){pointer}, {tile.pitch}{stride});"


def generate_nvidia_read(context: Context, tile: Tile) -> str:
    random, column_count = context.random, tile.column_count
    style = random.choice(["ldmatrix"] * 4 + ["intrinsic", "bytes", *["wmma"] * 3])
    row, column = _choose_lane_row(context)
    if style == "wmma":
        body = _generate_wmma_product(context, tile)
    elif style == "bytes":
        template = "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%0, %1}, ADDRESS;"
        outputs, index = ['"=r"(r[0])', '"=r"(r[1])'], tile.get_index(row, column)
        load_bytes = _format_assembly(context, template, outputs, tile, index)
        body = f"u32 r[4] = {{}};\n{load_bytes}\nMMA_S8(r);"
    elif style == "intrinsic":
        function = random.choice(["load_matrix", "load_matrix_transposed"])
        body = mix(f"{function}(TO_SHARED({tile.get_pointer(row, column)}))")
    else:
        count, offsets = random.choice([1, 2, 4, 4, 4]), [0]
        if column_count > 16 and context.chance(0.4):
            # An immediate offset reaches the right half of each row.
            offsets, column_count = [0, column_count], column_count // 2
        product = random.choice(["MMA_F16", "MMA_BF16", "MMA_TF32", "MMA_S8"])
        statements = [
            _format_matrix_transfer(context, "ldmatrix", count, tile, row, column, offset)
            + f"\n{product}(r);"
            for offset in offsets
        ]
        body = "\n".join(["u32 r[4] = {};", *statements])
    return _loop_over_blocks(context, tile, body, column_count)


def generate_nvidia_write(context: Context, tile: Tile) -> str:
    row, column = _choose_lane_row(context)
    registers = "u32 r[4] = {h, h * 3, h >> 5, h + left};"
    operands = f"(int *){tile.get_pointer('top', 'left')}, (int *)r, {tile.pitch}"
    wmma = f"__hmma_m16n16k16_st_c_f16({operands}, {context.random.randrange(2)});"
    if tile.column_count >= 32 and context.chance(0.5):
        # 32-bit accumulators fill two adjacent blocks.
        pointer, stride = f"(int *){tile.get_pointer('top', 'left')}", f"{tile.pitch} / 2"
        orders = [context.random.randrange(2) for _ in range(2)]
        wmma = f"""if (left % 32 == 0) {{
int sums[8];
__imma_m16n16k16_ld_c(sums, {pointer}, {stride}, {orders[0]});
_Pragma("unroll") for (int i = 0; i < 8; i++) sums[i] ^= r[i % 4];
__nvvm_bar_warp_sync(-1);
__imma_m16n16k16_st_c_i32({pointer}, sums, {stride}, {orders[1]});
}}"""
    count = context.random.choice([1, 2, 4, 4])
    stmatrix = _format_matrix_transfer(context, "stmatrix", count, tile, row, column)
    body = context.random.choice([wmma, f"#if __CUDA_ARCH__ >= 900\n{stmatrix}\n#endif"])
    return _loop_over_blocks(context, tile, f"{registers}\n{body}", tile.column_count)


def generate_amd_copy(context: Context, tile: Tile) -> str:
    """Fill the stage with loads straight to LDS, padding included, or with plain stores."""
    if context.chance(0.5):
        row_length = tile.column_count // 8
        pointer = tile.get_pointer(f"i / {row_length}", f"i % {row_length} * 8")
        header = f"int i = t; i < {tile.row_count * row_length}; i += threads"
        return context.loop(header, store("u32x4", f"*(any_u32x4 *){pointer}"))
    is_wide = all(tile.row_count * pitch % 512 == 0 for pitch in tile.pitches)
    size = "MAX_LDS_LOAD_BYTES" if is_wide and context.chance(0.7) else "4"
    base = tile.get_pointer("0", f"(i - lane) * {size} / 2")
    header = f"int i = t; i < {tile.row_count} * {tile.pitch} * 2 / {size}; i += threads"
    if context.chance(0.6):
        # With the wave's number apart, the start of its block is a known multiple.
        base = tile.get_pointer("0", f"i / WAVE_SIZE * (WAVE_SIZE * {size} / 2)")
    source, offset = "in + 256 + (i * 3 + step * 37) % 960 * 4", context.random.choice([0, 0, 256])
    condition = context.random.choice(["", "", "if (i % 97 != 5) "])
    # The immediate offset is subtracted from the base, which has to stay inside the array.
    first, later = (f"LOAD_TO_LDS({source}, {base}, {size}, {each});" for each in (0, offset))
    return context.loop(header, f"{condition}{{ if (i < 64) {first} else {later} }}")


def generate_amd_read(context: Context, tile: Tile) -> str:
    if context.chance(0.3):
        pointer = tile.get_pointer("top + lane / 4", "left + lane % 4 * 4")
        body = load("u32x2", f"READ_TRANSPOSED({pointer})")
    else:
        body = f"MULTIPLY_ROWS({tile.get_pointer('top + lane % 16', 'left')});"
    return _loop_over_blocks(context, tile, body, tile.column_count)


def generate_plain_read(context: Context, tile: Tile) -> str:
    element, length = context.random.choice([("u16", 1), ("u32", 2), ("u32x2", 4), ("u32x4", 8)])
    row_length = tile.column_count // length
    if context.chance(0.5):
        header = f"int i = 0; i < {min(row_length, 8)}; i++"
        pointer = tile.get_pointer(f"t % {tile.row_count}", f"i * {length}")
    else:
        header = f"int i = t; i < {tile.row_count * row_length}; i += threads"
        pointer = tile.get_pointer(f"i / {row_length}", f"i % {row_length} * {length}")
    return context.loop(header, load(element, f"*(any_{element} *){pointer}"), is_long=True)
