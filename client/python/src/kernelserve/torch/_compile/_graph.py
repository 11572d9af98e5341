"""Splits an ATen graph into programs and, between them, the ops that PyTorch must run."""

import math
import operator
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import grpc
import torch
from torch.fx import GraphModule, Node

from ..._errors import Error
from .. import _clients, _custom_ops
from . import _kept
from ._layouts import Symbols, UnsupportedError, evaluate
from ._lowering import LOWERINGS, Lowering, arguments_of, base_of, is_size, is_view
from ._segment import Segment
from ._text import Part, declare_input

aten = torch.ops.aten

_warned_of: set[str] = set()


class Graph:
    """It is split at its first run, when there are a client and a value for each symbol.

    Outputs past the first `results` are saved for the backward pass. With `whole`, an op that the
    server lacks is an error.
    """

    def __init__(
        self,
        module: GraphModule,
        whole: bool,
        results: int | None = None,
        is_backward: bool = False,
    ) -> None:
        self._module, self._whole = module, whole
        self._results, self._is_backward = results, is_backward
        self._boxed_call = True  # Dynamo's wrappers copy no attribute of a class.
        self._lock = threading.Lock()
        self._run: Callable[..., Any] | None = None

    def __call__(self, arguments: list[Any]) -> Any:
        with self._lock:
            if self._run is None:
                self._run = self._split(arguments)
        return self._run(*arguments)

    def _split(self, arguments: list[Any]) -> Callable[..., Any]:
        graph = self._module.graph
        for node in graph.find_nodes(
            op="call_function", target=aten._assert_tensor_metadata.default
        ):
            graph.erase_node(node)
        sources = _sources_of_symbols(graph.find_nodes(op="placeholder"))
        given = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        symbols = {symbol: read(given[node]) for symbol, (node, read) in sources.items()}
        plan = _Plan(graph, symbols)
        for node in graph.nodes:
            if node.op == "call_function" and not plan.is_free(node):
                plan.place(node, on_server=self._is_for_server(plan, node))
        split = _Writer(plan, sources, self._is_backward).write(self._results)
        forward: Callable[..., Any] = GraphModule(self._module, split).forward
        return forward

    def _is_for_server(self, plan: "_Plan", node: Node) -> bool:
        if node.target is operator.getitem:
            return plan.is_on_server(node.args[0])
        if _is_for_pytorch(node):
            return False
        if (why := plan.why_not(node)) is None:
            return True
        message = f"kernelserve cannot run {node.target}: {why}"
        if self._whole:
            raise Error(
                grpc.StatusCode.UNIMPLEMENTED, f"{message}; without fullgraph, PyTorch would"
            )
        if str(node.target) not in _warned_of:
            _warned_of.add(str(node.target))
            warnings.warn(f"{message}. PyTorch runs it, between two programs.", stacklevel=1)
        return False


def _is_for_pytorch(node: Node) -> bool:
    """Whether it is no fault of the server's that the op is not in a program."""
    if node.target in (torch.ops.kernelserve.attention.default, _BACKWARD):
        settings = _custom_ops.settings_of(tuple(arguments_of(node)[-len(_custom_ops.OPTIONS) :]))
        # The server runs these too, but in calls of their own. Tracing says nothing of a seed that
        # checkpointing draws again.
        is_elsewhere = _clients.find(settings.get("client")) is not _clients.in_use
        is_redrawn = "seed" in settings and base_of(settings["seed"]).meta.get("val") is None
        return is_elsewhere or is_redrawn or "device" in settings
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    gives_tensors = isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
    return is_random or "rng_state" in str(node.target) or not gives_tensors


_BACKWARD = torch.ops.kernelserve.attention_backward.default


def _sources_of_symbols(inputs: Iterable[Node]) -> dict[Any, tuple[Node, Callable[[Any], int]]]:
    """For each, an input and how to read it from that."""
    sources: dict[Any, tuple[Node, Callable[[Any], int]]] = {}
    for node in inputs:
        traced = node.meta.get("val")
        sizes: list[tuple[Any, Callable[[Any], int]]] = [(traced, int)]
        if isinstance(traced, torch.Tensor) and traced.layout == torch.strided:
            for method in ("size", "stride"):
                reads = (operator.methodcaller(method, dim) for dim in range(traced.ndim))
                sizes += [(read(traced), read) for read in reads]
            sizes.append((traced.storage_offset(), operator.methodcaller("storage_offset")))
        for size, read in sizes:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                sources.setdefault(size.node.expr, (node, read))
    return sources


class _Plan:
    """Gives each op the earliest stage that it can have. Odd stages are the server's.

    Views, sizes and constants have none: each side makes those that it needs.
    """

    def __init__(self, graph: torch.fx.Graph, symbols: Symbols) -> None:
        self.graph, self.symbols = graph, symbols
        self.stages: dict[Node, int] = {}

    def is_free(self, node: Node) -> bool:
        if node.op != "call_function":
            return False
        if is_size(node, self.symbols):
            return True
        inputs = node.all_input_nodes
        is_constant = node.target in LOWERINGS and all(is_size(n, self.symbols) for n in inputs)
        return is_constant or is_view(node)

    def is_on_server(self, node: Node) -> bool:
        return self.stages.get(node, 0) % 2 == 1

    def needs(self, nodes: Iterable[Node]) -> list[Node]:
        """Those that the values of `nodes` are made from, or are, and that are not free."""
        found: dict[Node, None] = {}
        for node in nodes:
            if not self.is_free(node):
                found |= {} if is_size(node, self.symbols) else {node: None}
            elif not is_size(node, self.symbols):
                found |= dict.fromkeys(self.needs(node.all_input_nodes))
        return list(found)

    def place(self, node: Node, on_server: bool) -> None:
        after = max((self.stages.get(n, 0) for n in self.needs(node.all_input_nodes)), default=0)
        self.stages[node] = after + (after % 2 != on_server)

    def why_not(self, node: Node) -> str | None:
        """Writes the op into a program of its own, which is never built."""
        p = _clients.find().program()

        def source(other: Node) -> Any:
            return (
                None if self.is_free(other) else declare_input(p, other.name, other, self.symbols)
            )

        g = Lowering(p, self.symbols, source)
        try:
            for part in (node, *(n for n in node.users if n.target is operator.getitem)):
                g.add(part)
        except UnsupportedError as error:
            return str(error)
        except Error as error:
            if error.code != grpc.StatusCode.INVALID_ARGUMENT:
                raise
            return error.message.partition("]: ")[2] or error.message
        return None


class _Writer:
    """Writes the graph that PyTorch runs, in which each of the server's stages is one call."""

    def __init__(self, plan: _Plan, sources: dict[Any, Any], is_backward: bool) -> None:
        self._plan, self._is_backward, self._graph = plan, is_backward, torch.fx.Graph()
        inputs = plan.graph.find_nodes(op="placeholder")
        self._copies = {node: self._graph.node_copy(node) for node in inputs}
        self._sources = sources
        self._symbols = {
            symbol: self._call(read, self._copies[node]) for symbol, (node, read) in sources.items()
        }

    def write(self, results: int | None) -> torch.fx.Graph:
        plan, outputs = self._plan, list(self._plan.graph.output_node().args[0])
        stages: list[list[Node]] = [[] for _ in range(max(plan.stages.values(), default=0) + 1)]
        for node, stage in plan.stages.items():
            stages[stage].append(node)
        reads = [plan.needs(n for node in nodes for n in node.all_input_nodes) for nodes in stages]
        returned, saved = outputs[:results], outputs[len(outputs[:results]) :]
        read_here = set(plan.needs(n for n in returned if isinstance(n, Node))).union(*reads[::2])
        read_at_end = read_here.union(plan.needs(n for n in saved if isinstance(n, Node)))
        for stage, nodes in enumerate(stages):
            if stage % 2 == 0:
                for node in nodes:
                    self._copies[node] = self._graph.node_copy(node, self._with_values)
                continue
            wanted = read_at_end.union(*reads[stage + 1 :])
            made = [node for node in nodes if node in wanted]
            inputs = [node for node in reads[stage] if plan.stages.get(node) != stage]
            self._add_segment(inputs, nodes, made, kept=set(made) - read_here)
        returned = torch.fx.map_arg(returned, self._with_values)
        self._graph.output((*returned, *torch.fx.map_arg(saved, self._local)))
        return self._graph

    def _add_segment(
        self, inputs: list[Node], nodes: list[Node], outputs: list[Node], kept: set[Node]
    ) -> None:
        if not outputs:
            return
        limits = {symbol: _limit(symbol, node) for symbol, (node, _) in self._sources.items()}
        segment = Segment(Part(limits, inputs, nodes, outputs), kept)
        call = self._call(segment, *self._symbols.values(), *map(self._local, inputs))
        for i, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, i))

    def _local(self, node: Node) -> Node:
        if node not in self._copies:
            if is_size(node, self._plan.symbols):
                size, names = node.meta["val"], list(self._symbols)
                self._copies[node] = self._call(
                    lambda *values: evaluate(size, dict(zip(names, values, strict=True))),
                    *self._symbols.values(),
                )
            else:
                self._copies[node] = self._graph.node_copy(node, self._local)
        return self._copies[node]

    def _with_values(self, node: Node) -> Node:
        traced = node.meta.get("val")
        may_be_saved = any(n.op == "placeholder" for n in self._plan.needs([node]))
        if self._is_backward and may_be_saved and isinstance(traced, torch.Tensor):
            return self._graph.call_function(_kept.fetched, (self._local(node), traced.device))
        return self._local(node)

    def _call(self, function: Callable[..., Any], *arguments: Node) -> Node:
        def call(*values: Any) -> Any:  # FX takes only what has a name.
            return function(*values)

        return self._graph.call_function(call, arguments)


def _limit(symbol: Any, node: Node) -> float:
    """The most that Dynamo's guards let it be."""
    traced = node.meta["val"]
    shapes = (
        traced.node.shape_env if isinstance(traced, torch.SymInt) else traced.fake_mode.shape_env
    )
    upper = shapes.bound_sympy(symbol).upper
    return int(upper) if upper.is_Integer else math.inf
