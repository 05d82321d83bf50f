"""LiteRT, without its delegates."""

from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Adapter:
    def __init__(self, model: Any) -> None:
        source = {"model_path": model.path} if model.path else {"model_content": model.read()}
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(**source, experimental_op_resolver_type=resolver, num_threads=1)
        self._allocated = False

    def run(self, inputs: Any, call: Any) -> Any:
        interpreter = self._interpreter
        if call.clear and self._allocated:
            interpreter.reset_all_variables()
        if call.signature is not None:
            results = interpreter.get_signature_runner(call.signature)(**dict(zip(call.input_names, inputs)))
            return [results[name] for name in call.output_names]
        ports = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for port, array in ports:
            if tuple(port["shape"]) != array.shape:
                interpreter.resize_tensor_input(port["index"], array.shape)
                self._allocated = False
        if not self._allocated:
            interpreter.allocate_tensors()
            self._allocated = True
        for port, array in ports:
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
