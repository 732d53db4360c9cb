"""Misuse raises, and nothing that Python does crashes the process or leaks a model."""

import gc
import os
import signal
import threading
import weakref

import numpy as np
import pytest
from ir_support import ENCODER, chain, ops_of, script

import tenon
from tenon import Builder, IrError


def test_a_handle_keeps_its_model_alive_and_an_array_its_tensor():
    model = tenon.load(ENCODER)
    alive = weakref.ref(model)
    weight = model.main.find_value("weight_t")
    array = weight.constant
    del model
    weight.module.run()
    assert weight.is_erased and alive() is not None
    del weight
    assert alive() is None and array[0, 3] == 2


def test_a_run_does_not_keep_its_functions():
    def once(graph):
        pass

    model, alive = chain("Neg"), weakref.ref(once)
    model.run(once)
    del once
    assert alive() is None
    with pytest.raises(tenon.PassError, match="only an earlier run"):
        model.run("once")


def test_cycles_through_callbacks_are_collected():
    def make():
        kept = []
        hook = tenon.Operator("demo::Op", infer=lambda node: kept.append(node))
        model = chain("demo::Op", plugins=hook)
        kept += [model.savepoint(), model.main.walk(), model.main.nodes[0].attributes]
        model.run(tenon.Rule(lambda op: op["demo::Op"](...), lambda op: kept.append(op)))
        with pytest.raises(tenon.PassError) as caught:
            model.run(lambda graph, context: kept.append(context) or 1 / 0)
        kept.append(caught.value)
        return weakref.ref(model)

    alive = make()
    gc.collect()
    assert alive() is None


def test_a_bound_method_in_a_hook_is_collected():
    def make():
        kept = []
        model = chain("demo::Op", plugins=tenon.Operator("demo::Op", verify=lambda node: kept[:0]))
        kept += [model.savepoint, model.main.walk, model.main.nodes[0].erase]
        return weakref.ref(model)

    alive = make()
    gc.collect()
    assert alive() is None


def test_erased_and_rolled_back_parts_raise():
    model = tenon.load(ENCODER)
    (branch,) = model.main.walk("If")
    block, attributes = branch.blocks[0], branch.blocks[0].nodes[0].attributes
    builder = Builder.at_end(block)
    with model.savepoint() as trial:
        new = Builder.before(branch).Neg(model.main.inputs[0])
        trial.rollback()
    branch.erase()
    for use in (
        lambda: branch.op,
        lambda: new.type,
        lambda: list(block),
        lambda: attributes["axis"],
        lambda: builder.constant(1),
        lambda: model.main.nodes[-1].set_input(0, new),
    ):
        with pytest.raises(IrError, match="after it was erased"):
            use()
    assert branch.is_erased and "erased" in repr(branch)


def test_a_match_and_a_context_end_with_their_function():
    kept = []
    model = chain("Neg")
    model.run(tenon.Rule(lambda op: op.Neg(...), lambda op: kept.extend([op, op.context])))
    match, context = kept[:2]
    for use in (lambda: match.root, lambda: match.constant(1), lambda: context.count("late")):
        with pytest.raises(IrError, match="after its function returned"):
            use()


def test_a_module_that_was_only_lent_ends_with_the_hook():
    kept = []
    chain("demo::Op", plugins=tenon.Operator("demo::Op", infer=kept.append))
    with pytest.raises(IrError, match="only lent"):
        kept[0].inputs  # noqa: B018


def test_parts_of_another_module_raise():
    (node,), (other,) = chain("Neg").main, chain("Neg").main
    for use in (
        lambda: node.set_input(0, other.input()),
        lambda: node.move_before(other),
        lambda: Builder.before(node).Abs(other.input()),
        lambda: Builder.before(node).clone(other),
    ):
        with pytest.raises(IrError, match="another module"):
            use()
    with pytest.raises(tenon.PassError, match="another module") as caught:
        node.module.run(tenon.Rule(lambda op: op.Neg(...), lambda op: other.input()))
    assert caught.value.diagnostic.cpp_file == __file__


def test_savepoints_close_in_order():
    model = chain("Neg")
    outer, inner = model.savepoint(), model.savepoint()
    for use in (outer.close, outer.rollback):
        with pytest.raises(IrError, match="a later savepoint"):
            use()
    with pytest.raises(tenon.PassError, match="older than the running pass"):
        model.run(lambda graph: inner.rollback())
    left_open = []
    model.run(lambda graph: left_open.append(graph.module.savepoint()))
    with pytest.raises(IrError, match="is closed"):
        left_open[0].rollback()
    inner = None
    outer.close()


def test_hooks_and_guards_only_read_and_no_pass_runs_its_model():
    model = chain("Neg")
    erasing = tenon.Rule(
        lambda op: op.Neg(...).where(lambda v: v.producer.erase()), lambda op: None
    )
    with pytest.raises(tenon.PassError, match="cannot be edited here"):
        model.run(erasing)
    with pytest.raises(tenon.ModelError, match="cannot be edited here"):
        tenon.verify(chain("demo::Op", plugins=tenon.Operator("demo::Op", verify=tenon.Node.erase)))
    for again in (tenon.Model.run, tenon.Model.to_bytes, tenon.verify):
        with pytest.raises(tenon.PassError, match="from inside its own pass"):
            model.run(lambda graph, again=again: again(graph.module))
    assert ops_of(model) == ["Neg"]


def test_nesting_is_bounded():
    model = tenon.Model()
    block, tower = model.main, Builder.at_end(model.main).create("demo::Op", blocks=[""])
    with pytest.raises(IrError, match="nest at most 64"):
        while True:
            block = Builder.at_end(block).create("demo::Op", blocks=[""]).blocks[0]
    for use in (
        lambda: tower.move_before(block.boundary),
        lambda: Builder.at_end(block).clone(tower),
    ):
        with pytest.raises(IrError, match="nest at most 64"):
            use()
    endless = []
    endless.append(endless)
    with pytest.raises(IrError, match="nest at most 64"):
        tower.attributes["a"] = endless
    pattern = tenon.PatternBuilder().Neg(...)
    with pytest.raises(ValueError, match="at most 1000 parts"):
        while True:
            pattern = tenon.PatternBuilder().Neg(pattern)


@pytest.mark.parametrize(("fields", "nodes"), [(1, 200), (2000, 3)])
def test_inference_makes_no_type_that_is_too_large_to_print(fields, nodes):
    graph = tenon.Model().main
    values = [graph.add_input("x", "f32[n]")]
    for _ in range(nodes):
        values.append(Builder.at_end(graph).emit("prim::TupleConstruct", *[values[-1]] * fields))
    assert {value.type.kind for value in values[1:]} == {"tuple", "unknown"}


def test_another_thread_is_refused_during_a_run():
    model, errors = chain("Neg"), []
    (node,) = model.main

    def intrude():
        for use in (node.erase, lambda: node.inputs, model.run, model.savepoint):
            with pytest.raises(IrError, match="another thread") as caught:
                use()
            errors.append(caught.value)

    def wait_for_intruder(graph):
        thread = threading.Thread(target=intrude)
        thread.start()
        thread.join()

    model.run(wait_for_intruder)
    assert len(errors) == 4 and ops_of(model) == ["Neg"]


def test_threads_that_share_a_model_leave_it_valid():
    model = tenon.load(ENCODER)

    def work():
        for _ in range(30):
            try:
                model.run("cse")
                for node in model.main.walk():
                    node.name = f"{len(node.inputs)} {node.output().type}"
            except IrError:
                pass

    threads = [threading.Thread(target=work) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    tenon.verify(model)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_in_a_pass_is_never_skipped(stop):
    def interrupted(graph):
        graph.nodes[0].op = "Abs"
        raise stop

    model = chain("Neg")
    with pytest.raises(stop):
        model.run(interrupted, on_failure="skip")
    assert ops_of(model) == ["Neg"] and not model.run("dce").changed


def test_ctrl_c_stops_stock_passes():
    model = chain(*["Neg", "Exp"] * 2000)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            # Far more work than that. The timer's thread can run only because that frees the GIL.
            model.run([lambda graph: timer.start(), *["simplify"] * 5000])
    finally:
        signal.signal(signal.SIGINT, before)
    tenon.verify(model)


def test_the_interpreter_can_end_while_threads_work():
    script(f"""
        import threading, time, tenon
        def work(passes):
            model = tenon.load({str(ENCODER)!r})
            while True:
                model.run(passes)
                [node.output().type for node in model.main]
        for passes in ["default", lambda graph: [n.output().shape for n in graph]] * 2:
            threading.Thread(target=work, args=[passes], daemon=True).start()
        time.sleep(0.3)
    """)


def test_a_file_that_shrinks_under_an_array(tmp_path):
    model = tenon.Model()
    model.main.add_output("y", Builder.at_end(model.main).constant(np.ones(2**20, np.float32)))
    model.save(tmp_path / "model.onnx")
    said = script(
        """
        import os, tenon
        model = tenon.load("model.onnx")
        array = model.main.outputs[0].constant
        os.truncate("model.onnx", 0)
        try:
            model.save("out.onnx")
        except tenon.ModelError as error:
            print(error)
        del model
        array.sum()
        """,
        cwd=tmp_path,
    )
    assert "the input changed" in said
