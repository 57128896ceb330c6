"""PTX as C: a function that runs one thread until its next barrier, collective or atomic.

It knows the instructions that Triton emits for our kernels, and raises an error for any other.
In the C, `t` is the thread, `r` its registers, and `a` a scratch value.
"""

import re
from typing import NamedTuple

SPECIAL_REGISTERS = {
    "%tid.x": "t->index",
    "%ctaid.x": "t->block",
    "%nctaid.x": "t->grid",
    "%laneid": "(t->index & 31)",
    "global_smem": "0",
}
LANE = SPECIAL_REGISTERS["%laneid"]
LOCAL_BYTES = 128
"""The kernel, and any function that it calls, each get this many bytes of `Thread.local`."""

COMPARISONS = {
    "eq": "{a} == {b}",
    "ne": "{a} < {b} || {a} > {b}",
    **dict.fromkeys(["lt", "lo"], "{a} < {b}"),
    **dict.fromkeys(["le", "ls"], "{a} <= {b}"),
    **dict.fromkeys(["gt", "hi"], "{a} > {b}"),
    **dict.fromkeys(["ge", "hs"], "{a} >= {b}"),
    "equ": "!({a} < {b} || {a} > {b})",
    "neu": "{a} != {b}",
    "ltu": "!({a} >= {b})",
    "leu": "!({a} > {b})",
    "gtu": "!({a} <= {b})",
    "geu": "!({a} < {b})",
    "nan": "{a} != {a} || {b} != {b}",
    "num": "{a} == {a} && {b} == {b}",
}
ON_PREDICATES = {
    "mov": "!!{a}",
    "not": "!{a}",
    "and": "{a} && {b}",
    "or": "{a} || {b}",
    "xor": "!{a} != !{b}",
}
ON_NUMBERS = {"mov": "{a}", "neg": "-{a}", "add": "{a} + {b}", "sub": "{a} - {b}"}
ON_FLOATS = ON_NUMBERS | {
    "mul": "{a} * {b}",
    "div": "{a} / {b}",
    "div.full": "divide_approximately({a}, {b})",
    "rcp": "1 / {a}",
    **dict.fromkeys(["sqrt", "sqrt.approx", "sqrt.approx.ftz"], "sqrt({a})"),
    "abs": "fabs({a})",
    "fma": "fma({a}, {b}, {c})",
    "min": "fmin({a}, {b})",
    "max": "fmax({a}, {b})",
    "min.xorsign.abs": "copysign(fmin(fabs({a}), fabs({b})), copysign(1, {a}) * copysign(1, {b}))",
    "copysign": "copysign({b}, {a})",
}
ON_INTEGERS = ON_NUMBERS | {
    **dict.fromkeys(["cvta.global", "cvta.to.global"], "{a}"),
    "cvta.local": "{a} + (u64)t->local",
    "cvta.to.local": "{a} - (u64)t->local",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "not": "~{a}",
    "abs": "{a} < 0 ? -{a} : {a}",
    "min": "{a} < {b} ? {a} : {b}",
    "max": "{a} > {b} ? {a} : {b}",
    "div": "{b} ? {a} / {b} : -1",
    "rem": "{b} ? {a} % {b} : -1",
    "mul.lo": "(u64){a} * {b}",
    "mad.lo": "(u64){a} * {b} + {c}",
    "mul.hi": "(__int128){a} * {b} >> {bits}",
    "shl": "(u32){b} < {bits} ? (u64){a} << (u32){b} : 0",
    "shr": "(__int128){a} >> ((u32){b} < {bits} ? (u32){b} : {bits})",
    "shf.l.wrap": "((u64){b} << 32 | {a}) << ({c} & 31) >> 32",
    "shf.r.wrap": "((u64){b} << 32 | {a}) >> ({c} & 31)",
    "clz": "{a} ? __builtin_clzll({a}) - (64 - {bits}) : {bits}",
    "popc": "__builtin_popcountll({a})",
    "bfe": "({type})((u64){a} << ({bits} - {b} - {c})) >> ({bits} - {c})",
    "bfi": "{b} ^ (({b} ^ (u64){a} << {c}) & ((1ull << {d}) - 1) << {c})",
    "prmt": "permute_bytes((u64){b} << 32 | {a}, {c})",
}
ROUNDINGS = {"rn": "", "rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
PRELUDE = """
#include <tgmath.h>
#include "thread.h"

static u32 permute_bytes(u64 bytes, u32 selectors) {
  u32 result = 0;
  for (int k = 0; k < 4; ++k, selectors >>= 4) {
    u8 byte = bytes >> 8 * (selectors & 7);
    result |= (u32)(selectors & 8 ? (byte >> 7) * 255 : byte) << 8 * k;
  }
  return result;
}
"""


class Instruction(NamedTuple):
    """`ld.global.b32 %r1, [%rd2]` has the name "ld", the modifier "global" and the type "b32"."""

    parts: list[str]
    operands: list[str]

    @property
    def name(self):
        return self.parts[0]

    @property
    def type(self):
        return self.parts[-1]

    def has(self, modifier):
        return any(part.partition("::")[0] == modifier for part in self.parts[1:])


def c_type(type):
    return "u8" if type == "pred" else type.replace("b", "u")


def split_operand(operand):
    return operand.strip("{}() ").replace(" ", "").split(",")


class Translator:
    """A kernel and the functions that it calls, which become labels in one C function."""

    def __init__(self):
        self.registers, self.symbols = {}, dict(SPECIAL_REGISTERS)
        self.kernel_parameters, self.function_parameters = [], {}
        self.function, self.stops = "", 0

    def register(self, name, function=None):
        key = self.function if function is None else function, name
        return f"r[{self.registers.setdefault(key, len(self.registers))}]"

    def get(self, operand, type):
        type = c_type(type)
        if operand[0] == "!":
            return f"!{self.get(operand[1:], type)}"
        if operand in self.symbols:
            return f"(({type}){self.symbols[operand]})"
        if operand[:2] in ("0f", "0d"):
            return f"((Register){{.u64 = 0x{operand[2:]}ull}}).{type}"
        if re.match(r"-?\d", operand):
            return f"(({type}){int(operand.rstrip('U'), 0) % 2**64}ull)"
        is_special = re.match(r"%[a-z_]+(\.|$)", operand)
        assert not is_special or (self.function, operand) in self.registers
        return f"{self.register(operand)}.{type}"

    def put(self, operand, type, value):
        return "" if operand == "_" else f"{self.register(operand)}.{c_type(type)} = {value};"

    def address(self, operand, type):
        base, _, offset = operand.strip("[]").replace(" ", "").partition("+")
        return f"({self.get(base, type)} + ({offset or 0}))"

    def yield_to_scheduler(self, state):
        """Return to the scheduler, which will resume here."""
        self.stops += 1
        return f"t->resume_at = {self.stops}; return {state}; case {self.stops}:;"

    def body(self, text):
        text = re.sub(r"\.loc\s.*|\.pragma.*", "", text)
        pieces = re.sub(r"(\$?L\w+):", r";\1:;", text).split(";")
        return "\n".join(self.line(re.sub(r"^[\s{}]+", "", piece).strip()) for piece in pieces)

    def line(self, text):
        if array := re.match(r"\.local .*?(\w+)\[(\d+)\]", text):
            assert int(array[2]) <= LOCAL_BYTES
            self.symbols[array[1]] = LOCAL_BYTES if self.function else 0
        if text.startswith(".reg"):
            for name in re.findall(r"%[a-z_]+\b(?!<)", text):
                self.register(name)
        if not text or text[0] == ".":
            return ""
        if text.endswith(":"):
            return text.replace("$", "") + ";"
        guard, opcode, rest = re.match(r"(?:@(\S+) )?(\S+)(.*)", " ".join(text.split())).groups()
        operands = re.findall(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+", rest)
        try:
            code = self.statement(Instruction(opcode.split("."), operands))
        except (AssertionError, KeyError) as error:
            raise NotImplementedError(f"The emulator does not know `{text}`.") from error
        return f"if ({self.get(guard, 'pred')}) {{ {code} }}" if guard else code

    def statement(self, instruction):
        operands, type = instruction.operands, instruction.type
        match instruction.name:
            case "ret":
                return "goto *back;" if self.function else "return DONE;"
            case "bra":
                return f"goto {operands[0].replace('$', '')};"
            case "call":
                return self.call(*operands)
            case "bar" | "barrier":
                assert not instruction.has("red")
                return self.yield_to_scheduler(
                    "AT_WARP_BARRIER" if instruction.has("warp") else "AT_BARRIER"
                )
            case "fence" | "membar":
                return ""
            case "ld" | "st" if instruction.has("param"):
                return self.parameter(instruction)
            case "ld" | "st":
                return self.load_or_store(instruction)
            case "atom" | "red":
                return self.atomic(instruction)
            case "ldmatrix" | "stmatrix":
                return self.matrix_load_or_store(instruction)
            case "shfl" | "redux" | "vote":
                return self.collective(instruction)
            case "cvt":
                return self.convert(instruction)
            case "mov" if "{" in operands[0] + operands[1]:
                return self.pack_or_unpack(instruction)
            case "selp":
                a, b = (self.get(operand, type) for operand in operands[1:3])
                return self.put(operands[0], type, f"{self.get(operands[3], 'pred')} ? {a} : {b}")
            case name if instruction.has("cc") or name in ("addc", "subc", "madc"):
                return self.with_carry(instruction)
        return self.arithmetic(instruction)

    def call(self, result, function, arguments):
        returned, *parameters = self.function_parameters[function]
        copies = "".join(
            f"{self.register(parameter, function)} = {self.register(argument)};"
            for parameter, argument in zip(parameters, split_operand(arguments), strict=True)
        )
        self.stops += 1
        jump = f"back = &&after{self.stops}; goto {function}; after{self.stops}:"
        (name,), copy_back = split_operand(result), ""
        for field in "", "+8":  # The result may be a struct of two numbers.
            copy_back += (
                f"{self.register(name + field)} = {self.register(returned + field, function)};"
            )
        return copies + jump + copy_back

    def parameter(self, instruction):
        first, second = (each.strip("[]").removesuffix("+0") for each in instruction.operands)
        assert all(re.fullmatch(r"[-%\w]+(\+8)?", each) for each in (first, second))
        type = instruction.type.replace("f", "u")
        if instruction.name == "ld" and second in self.kernel_parameters:
            position = self.kernel_parameters.index(second)
            return self.put(first, "u64", f"*({c_type(type)}*)t->parameters[{position}]")
        return self.put(first, "u64", self.get(second, type))

    def load_or_store(self, instruction):
        is_load, type = instruction.name == "ld", c_type(instruction.type.replace("f", "u"))
        values, place = instruction.operands[:: 1 if is_load else -1]
        names, size = split_operand(values), int(type[1:]) // 8
        if instruction.has("shared"):
            space = "shared"
        elif instruction.has("volatile") or instruction.has("relaxed"):
            space = "volatile"
        else:  # Only libdevice's own tables are read with `nc`.
            space = "global" if instruction.has("global") and not instruction.has("nc") else None

        code = self.yield_to_scheduler("READY") if space == "volatile" else ""
        code += f"a = {self.address(place, 'u32' if space == 'shared' else 'u64')};"
        if instruction.has("local"):
            code += "a = (u64)t->local + (u32)a;"
        if len(names) > 1:
            code += f"check_alignment(t, a, {size * len(names)});"
        for k, name in enumerate(names):
            unchecked, arguments = f"*({type}*)(a + {k * size})", f"t, a + {k * size}, {size}"
            if is_load:
                loaded = f"({type})load_{space}({arguments})" if space else unchecked
                code += self.put(name, "u64", loaded)
            elif space:
                code += f"store_{space}({arguments}, {self.get(name, type)});"
            else:
                code += f"{unchecked} = {self.get(name, type)};"
        return code

    def atomic(self, instruction):
        (operation,) = filter(instruction.has, ["add", "or"])
        *result, place, value = instruction.operands
        type = instruction.type
        assert instruction.has("global")
        assert type[0] != "f"
        arguments = (
            f"t, {self.address(place, 'u64')}, {int(type[1:]) // 8}, {self.get(value, type)}"
        )
        code = f"{self.yield_to_scheduler('READY')} a = atomic_{operation}({arguments});"
        return code + "".join(self.put(name, type, "a") for name in result)

    def matrix_load_or_store(self, instruction):
        """Each lane names a row of 16 bytes in shared memory, and moves 4 bytes of each matrix."""
        assert instruction.has("m8n8")
        assert not instruction.has("trans")
        is_load = instruction.name == "ldmatrix"
        values, place = instruction.operands[:: 1 if is_load else -1]
        code = (
            f"t->offered = {self.address(place, 'u32')}; {self.yield_to_scheduler('AT_COLLECTIVE')}"
        )
        for k, name in enumerate(split_operand(values)):
            arguments = f"t, t->lanes[{8 * k} + {LANE} / 4] + 4 * ({LANE} & 3), 4"
            if is_load:
                code += self.put(name, "u32", f"load_shared({arguments})")
            else:
                code += f"store_shared({arguments}, {self.get(name, 'u32')});"
        return code

    def collective(self, instruction):
        result, value, *rest, members = instruction.operands
        type, how = instruction.type, instruction.parts[2]
        code = f"if (~{self.get(members, 'u32')}) __builtin_trap();"  # Only whole warps take part.
        code += f"t->offered = {self.get(value, type)}; {self.yield_to_scheduler('AT_COLLECTIVE')}"
        if instruction.name == "shfl":
            assert int(rest[1], 0) == (0 if how == "up" else 31)
            by = self.get(rest[0], "s32")
            sources = {
                "bfly": f"{LANE} ^ {by}",
                "idx": f"{by} & 31",
                "up": f"{LANE} < {by} ? {LANE} : {LANE} - {by}",
            }
            return code + self.put(result, "u32", f"t->lanes[{sources[how]}]")
        formula = ON_INTEGERS[{"any": "or", "all": "and"}.get(how, how)]
        step = formula.format(a=self.get(result, type), b=f"({c_type(type)})t->lanes[k]")
        code += self.put(result, type, "t->lanes[0]")
        return f"{code} for (int k = 1; k < 32; ++k) {self.put(result, type, step)}"

    def convert(self, instruction):
        *modifiers, target, source = instruction.parts[1:]
        value = self.get(instruction.operands[1], source)
        for modifier in modifiers:
            value = f"{ROUNDINGS[modifier]}({value})"
        if source[0] == "f" and target[0] != "f":  # It saturates, where C would be undefined.
            assert target[0] == "s"
            bits = int(target[1:])
            for_nan = f"INT{bits}_MIN" if "64" in source + target else 0
            value = (
                f"({value} != {value} ? {for_nan} : {value} >= 0x1p{bits - 1} ? INT{bits}_MAX"
                f" : {value} <= -0x1p{bits - 1} ? INT{bits}_MIN : ({target}){value})"
            )
        stored = target if target[0] == "f" else "u64"
        return self.put(instruction.operands[0], stored, f"({target}){value}")

    def pack_or_unpack(self, instruction):
        (result, source), type = instruction.operands, instruction.type
        parts = split_operand(source if "{" in source else result)
        bits = int(type[1:]) // len(parts)
        if "{" in source:
            shifted = (f"(u64){self.get(x, f'u{bits}')} << {k * bits}" for k, x in enumerate(parts))
            return self.put(result, type, " | ".join(shifted))
        stores = (self.put(x, f"u{bits}", f"a >> {k * bits}") for k, x in enumerate(parts))
        return f"a = {self.get(source, type)}; {''.join(stores)}"

    def with_carry(self, instruction):
        type, bits = instruction.type.replace("s", "u"), int(instruction.type[1:])
        values = [self.get(operand, type) for operand in instruction.operands[1:]]
        if instruction.name.startswith("mad"):
            formula = ON_INTEGERS["mul.hi" if instruction.has("hi") else "mul.lo"]
            values[:2] = [f"({type})({formula.format(a=values[0], b=values[1], bits=bits)})"]
        values += ["t->carry"] * instruction.name.endswith("c")
        total = (" - " if instruction.name.startswith("sub") else " + ").join(values)
        carry = f"t->carry = total >> {bits} & 1;" if instruction.has("cc") else ""
        result = self.put(instruction.operands[0], type, "total")
        return f"{{ __int128 total = (__int128){total}; {result} {carry} }}"

    def arithmetic(self, instruction):
        (result, *sources), type = instruction.operands, instruction.type
        name = ".".join(part for part in instruction.parts[:-1] if part != "rn")
        if type in ("s16x2", "u16x2"):
            a, b = (f"({type[:3]})({self.get(source, 'u32')} >> k)" for source in sources)
            half = f"a |= (u32)(u16)({ON_INTEGERS[name].format(a=a, b=b)}) << k;"
            return f"a = 0; for (int k = 0; k < 32; k += 16) {half} {self.put(result, 'u32', 'a')}"
        values = dict(zip("abcd", (self.get(source, type) for source in sources), strict=False))
        if instruction.name == "setp":
            assert "|" not in result
            return self.put(result, "pred", COMPARISONS[name.partition(".")[2]].format(**values))
        if type == "pred":
            return self.put(result, type, ON_PREDICATES[name].format(**values))
        if type[0] == "f":
            return self.put(result, type, ON_FLOATS[name].format(**values))
        bits = int(type[1:])
        if instruction.has("wide"):
            double = f"{type[0]}{2 * bits}"
            added = [self.get(source, double) for source in sources[2:]]
            product = "({}){a} * {b}".format(double, **values)
            return self.put(result, double, " + ".join([product, *added]))
        formula = ON_INTEGERS[name].format(**values, bits=bits, type=c_type(type))
        return self.put(result, type, formula)


def translate(ptx):
    """Translate PTX into C that defines `run` and `register_count` for libcuda.cpp."""
    ptx = re.sub(r"//.*|\.file.*", "", ptx).partition(".section")[0]
    translator, tables, bodies = Translator(), "", {}
    for name, values in re.findall(r"\.global [^;]*?\.b8 (\w+)\[\d+\] = (\{.*?\})", ptx, re.DOTALL):
        tables += f"static const u8 {name}[] __attribute__((aligned(16))) = {values};\n"
        translator.symbols[name] = name

    for definition in re.split(r"(?m)^(?=\.func|\.visible \.entry)", ptx)[1:]:
        head, has_body, body = definition.partition("\n{")
        if not has_body or ";" in head:
            continue
        parameters = re.findall(r"\.param[^,)]*?(\w+)(?:\[\d+\])?\s*[,)]", head)
        if head.startswith(".func"):
            name = re.search(r"\)\s*(\w+)", head)[1]
            translator.function_parameters[name], bodies[name] = parameters, body
        else:
            translator.kernel_parameters, bodies[""] = parameters, body

    code = ""
    for translator.function, body in sorted(bodies.items()):  # The kernel comes first.
        code += f"{translator.function or 'case 0'}:;\n{translator.body(body)}\n"
    return f"""{PRELUDE}{tables}
int register_count = {len(translator.registers)};

State run(Thread* thread) {{
  register Thread* t = thread;
  register Register* r = t->registers;
  u64 a;
  void* back;
  switch (t->resume_at) {{ {code} }}
  return DONE;
}}
"""
