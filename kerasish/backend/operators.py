"""Python's binary operators, as the names of their special methods have them."""

BITWISE = "and", "or", "xor", "lshift", "rshift"
ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", *BITWISE
COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
