"""Seeded random kernels with private arrays, struct copies and by-value parameters.

No thread reads what another writes, no struct has padding, and nothing is read uninitialized.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from kptools.executor import Buffer, Launch
from kptools.random_kernels.trials import Trial

THREAD_COUNT = 4
WORD_COUNT = 4096
SCALAR_BYTES = {"unsigned long": 8, "unsigned": 4, "unsigned short": 2, "unsigned char": 1}


@dataclass(frozen=True)
class Kernel:
    body: list[str]
    declarations: str = ""
    parameter: str = ""
    """A by-value parameter, whose scalars are `parameter_values`."""
    """The declaration of a by-value parameter, after a comma."""


def _build_loop(random: Random, length: int) -> tuple[str, str]:
    """A loop over `i`, and an index below `length` for its body."""
    pragma = random.choices(["", "unroll 1", "unroll 2", "unroll"], [20, 1, 1, 1])[0]
    loops = {
        f"for (int i = 0; i < {length}; i++)": 8,
        f"for (int i = {length - 1}; i >= 0; i--)": 3,
        f"for (unsigned i = 1; i < {length}; i += 3)": 2,
        f"for (int i = 0; i < {length}; i++) if (i < n)": 2,
        f"for (int i = 0; i < {length} && i != n; i++)": 2,
        f"for (int j = 0; j < {min(length, 7)}; j++) for (int i = 0; i <= j; i++)": 2,
        f"for (int j = 0; j < n; j++) for (int i = 0; i < {length}; i++)": 3,
    }
    indices = {"i": 20, f"{length - 1} - i": 5, f"i * 5 % {length}": 5, f"(i + n) % {length}": 1}
    loop, index = (random.choices([*each], [*each.values()])[0] for each in (loops, indices))
    return (f'_Pragma("{pragma}") ' if pragma else "") + loop, index


def _build_array_kernel(random: Random, name: str) -> Kernel:
    element = random.choice([*SCALAR_BYTES, "float", "float", "double"])
    length = random.choice([3, 8, 20, 24, 40])
    body = [f"{element} a[{length}] = {{}}, b[{length}];"]
    body.append("const unsigned *rows[3] = {in, in + n, in + TX};")
    body.append(f"for (int i = 0; i < {length}; i++) b[i] = in[i * n + TX] % 61;")
    # The division makes the body too large for LLVM's own unroller.
    term = "(in[i * n + TX] / (in[i + 9] % 7 + 1) + in[i * 3] % (n + i + 1)) % 23"
    for _ in range(random.randint(1, 3)):
        loop, index = _build_loop(random, length)
        first, second = random.sample("ab", 2)
        statements = [
            f"{loop} {first}[{index}] += {second}[i] * ({term});",
            f"{loop} {first}[{index}] = {second}[i] * 0.1f + ({term}) * 0.3f;"
            if element not in SCALAR_BYTES
            else f"{loop} {first}[{index}] ^= {second}[i] + {term};",
            f"{loop} if ({term} > 9) {{ auto t = a[i]; a[i] = b[{index}]; b[{index}] = t; }}",
            f"{loop} (in[i] & 1 ? a : b)[{index}] += {term};",
            f"{loop} a[i] += *rows[in[i] % 3] % 9, rows[in[i + n] % 3] = in + i;",
            f"{loop} {name}_update({first}, {index}, {term});",
            f"if (in[TX] & 1) __builtin_memcpy({first}, {second}, sizeof a);",
            f"__builtin_memmove({first} + 1, {first}, sizeof a - sizeof a[0]);",
        ]
        body += random.choices(statements, [4, 4, 2, 1, 1, 1, 1, 1])
    body.append(f"for (int i = 0; i < {length}; i++) (({element} *)out)[i * 8 + TX] = a[i] - b[i];")
    # Too large for LLVM's inliner.
    update = f"""__device__ void {name}_update({element} *array, int index, unsigned x) {{
  _Pragma("unroll") for (int i = 0; i < 160; i++) x = x * 5 + (x >> 3) ^ i;
  array[index] += x % 16;
}}"""
    return Kernel(body, update if any("_update" in line for line in body) else "")


def _build_copy_kernel(random: Random, name: str) -> Kernel:
    element, element_bytes = random.choice([*SCALAR_BYTES.items()])
    alignment = max(element_bytes, random.choice([1, 4, 8, 16, 16]))
    length = random.choice([1, 1, 2, 3, 9, 17]) * alignment // element_bytes
    declarations = f"struct alignas({alignment}) {name}_item {{ {element} v[{length}]; }};"
    body = [
        f"using Item = {name}_item;",
        "__shared__ Item staged[16];",
        "Item *source = (Item *)in + TX * 4, *target = (Item *)out + TX * 4;",
        "Item *tile = staged + TX * 4;",
        "for (int i = 0; i < 4; i++) tile[i] = source[i];",
    ]
    for _ in range(random.randint(2, 4)):
        first, second = (random.choice(["target", "tile"]) for _ in range(2))
        one, other = (random.choice(["0", "1", "n % 4", "in[TX] % 4"]) for _ in range(2))
        left, right = f"{first}[{one}]", f"{second}[{other}]"
        field, shift = random.randrange(length), random.choice([0, 1, length])
        statements = [
            f"{left} = {right};",
            f"{{ Item t = {left}; {left} = {right}; {right} = t; }}",
            f"{{ Item t = source[{one}]; t.v[{field}] += n; {right} = t; }}",
            f"{{ Item t = {left}; if (in[TX] & 2) {right}.v[0] = t.v[0];"
            f" target[3].v[0] += t.v[{length // 2}] * t.v[{length - 1}]; }}",
            f"{{ Item t = {left}, u = {right}; t.v[0] += n, u.v[0] *= 3;"
            f" if (in[TX] & 8) target[n % 2] = t; else {second}[2] = u; }}",
            f"__builtin_memset({first} + 1, n, sizeof(Item) * {random.choice(['2', '(n % 3)'])});",
            f"__builtin_memmove({first} + n % 2, {first} + 1 - n % 2, sizeof(Item) * (n % 4));",
            f"__builtin_memmove({first}->v + {shift}, {first} + n % 2, sizeof(Item) * 2);",
            f"target[2].v[{field}] += in[TX] & 4 ? tile[{one}].v[0] : source[{other}].v[0];",
        ]
        body.append(random.choice(statements))
    body.append("__syncthreads();")
    body.append(f"for (int i = 0; i < 4; i++) target[i + {4 * THREAD_COUNT}] = tile[i];")
    return Kernel(body, declarations)


def _build_parameter_kernel(random: Random, name: str) -> Kernel:
    length, prefix_length = random.choice([4, 9, 40]), random.randint(1, 4)
    declarations = f"""struct {name}_row {{ unsigned v[{length}]; }};
struct {name}_table {{ unsigned prefix[{prefix_length}]; {name}_row first, second; }};
__device__ inline unsigned get({name}_row row, unsigned i) {{ return row.v[i % {length}]; }}"""
    body = ["unsigned sum = 0;"]
    for _ in range(random.randint(1, 3)):
        row, index = random.choice(["first", "second"]), f"in[TX + {random.randrange(9)}]"
        read = f"sum = sum * 3 + copy.v[{index} % {length}];"
        statements = [
            f"sum += get(table.{row}, {index});",
            f"{{ auto copy = table; sum += get(copy.{row}, {index}); }}",
            f"{{ alignas(16) auto copy = table.{row}; {read}"
            f" (({name}_row *)out)[TX + 1] = copy; }}",
            f"{{ auto copy = table.{row}; copy.v[n % {length}] = sum; {read} }}",
            f"{{ auto copy = table.{row}; table.{row}.v[TX] += n; {read}"
            f" sum += get(table.{row}, n); }}",
            f"{{ auto copy = n & 1 ? table.first : table.second; {read} }}",
            f"for (int i = 0; i < n; i++) sum += get(table.{row}, {index} + i);",
        ]
        body.append(random.choice(statements))
    body.append("out[TX] = sum;")
    return Kernel(body, declarations, f", {name}_table table")


BUILDERS: list[Callable[[Random, str], Kernel]] = [
    _build_array_kernel,
    _build_copy_kernel,
    _build_parameter_kernel,
]


def build_trial(seed: int, numbers: range) -> Trial:
    """A kernel depends only on `seed` and its number, so a failure can be narrowed down to one."""
    sources, launches = [], []
    for number in numbers:
        name = f"s{seed}k{number}"
        kernel = BUILDERS[number % len(BUILDERS)](Random(name), name)
        head = f"KERNEL void {name}(const unsigned *in, unsigned *out, int n{kernel.parameter}) {{"
        sources += [kernel.declarations, head, *(f"  {line}" for line in kernel.body), "}"]
        buffer = Buffer("u32", WORD_COUNT, high=1 << 31)
        table = [buffer] if kernel.parameter else []
        launches += [Launch(name, [buffer, buffer, n, *table], THREAD_COUNT) for n in (2, 7)]
    flags = [["-O3"], ["-O2", "-g"], ["-O3", "-ffp-contract=on"]][seed % 3]
    return Trial("sm_90", flags, "", True, "\n".join(sources), launches)
