"""Compiles a Python expression over one matrix to ONNX:

python front_end.py "relu(x @ w + 1) if gate else -x" model.onnx
"""

import ast
import sys
from collections.abc import Mapping

import numpy as np

import tenon

OPERATORS: Mapping[type[ast.AST], str] = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.MatMult: "MatMul",
    ast.USub: "Neg",
}


def emit(op: tenon.Builder, tree: ast.expr, names: Mapping[str, tenon.Value]) -> tenon.Value:
    match tree:
        case ast.Name(name):
            return names[name]
        case ast.Constant(int() | float() as number):
            return op.constant(number, "f32")
        case ast.UnaryOp(operator, operand):
            node = op.create(OPERATORS[type(operator)], [emit(op, operand, names)])
        case ast.BinOp(left, operator, right):
            operands = [emit(op, left, names), emit(op, right, names)]
            node = op.create(OPERATORS[type(operator)], operands)
        case ast.Call(ast.Name(function), arguments):
            node = op.create(function.capitalize(), [emit(op, each, names) for each in arguments])
        case ast.IfExp(test, body, otherwise):
            node = op.create("If", [emit(op, test, names)], blocks=["then_branch", "else_branch"])
            for block, branch in zip(node.blocks, (body, otherwise), strict=True):
                block.append_result(emit(tenon.Builder.at_end(block), branch, names))
            node.infer_types()
        case _:
            raise SyntaxError(f"cannot compile {ast.unparse(tree)}")
    node.source = "<expression>", tree.lineno
    return node.output()


def compile_expression(source: str) -> tenon.Model:
    model = tenon.Model(opset=17)
    op = tenon.Builder.at_end(model.main)
    names = {
        "x": model.main.add_input("x", "f32[batch,4]"),
        "gate": model.main.add_input("gate", "bool[]"),
        "w": op.constant(np.arange(16, dtype=np.float32).reshape(4, 4)),
    }
    model.main.add_output("y", emit(op, ast.parse(source, mode="eval").body, names))
    model.run("default")
    return model


if __name__ == "__main__":
    compile_expression(sys.argv[1]).save(sys.argv[2])
