"""The `slipway` command. The terminal, signals and the current folder are handled here, and nowhere below.

To add a command, declare its arguments in arguments.py with a handler such as "why:why". Then write that
function, whose one parameter, `options`, is a dataclass that extends `CommandOptions`. why.py is a short one.
"""
