"""Writes small TFLite models, and runs them on LiteRT's reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class ModelWriter:
    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, shape, dtype="int8", scale=None, zero=0, data=None, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", [int(size) for size in shape]
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            tensor.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale = np.atleast_1d(scale).astype(np.float32)
            quantization.zeroPoint = np.full(len(quantization.scale), zero, np.int64)
            quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, data, dtype, scale=None, **options):
        return self.tensor(np.shape(data), dtype, scale, data=data, **options)

    def input(self, *args, **options):
        self.graph.inputs.append(self.tensor(*args, **options))
        return self.graph.inputs[-1]

    def shape(self, tensor):
        return tuple(self.graph.tensors[tensor].shape)

    def affine(self, tensor):
        quantization = self.graph.tensors[tensor].quantization
        return float(quantization.scale[0]), int(quantization.zeroPoint[0])

    def operator(self, name, inputs, output, table=None, **fields):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has dropped its first
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, np.atleast_1d(output).tolist()
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")()
            if activation := fields.pop("activation", None):
                fields["fusedActivationFunction"] = getattr(
                    schema.ActivationFunctionType, activation
                )
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return output

    def fully_connected(self, x, weights, w_scale, scale, zero=0, bias=None, activation="NONE"):
        inputs = [x, self.constant(weights, "int8", w_scale), -1]
        if bias is not None:
            inputs[2] = self.constant(
                bias, "int32", np.float32(self.affine(x)[0]) * np.float32(w_scale)
            )
        rows = np.prod(self.shape(x)) // np.shape(weights)[1]
        output = self.tensor((rows, len(weights)), "int8", scale, zero)
        return self.operator(
            "FULLY_CONNECTED", inputs, output, "FullyConnectedOptions", activation=activation
        )

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path


def litert(path, samples):
    """The first output for each sample of the only input."""
    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    results = []
    for sample in samples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.stack(results)


def litert_tensors(path, inputs):
    """Return every tensor after one run, by its index. The inputs may have other sizes."""
    interpreter = Interpreter(
        model_path=str(path),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    places = [details["index"] for details in interpreter.get_input_details()]
    for place, array in zip(places, inputs, strict=True):
        interpreter.resize_tensor_input(place, array.shape)
    interpreter.allocate_tensors()
    for place, array in zip(places, inputs, strict=True):
        interpreter.set_tensor(place, array)
    interpreter.invoke()
    return interpreter.get_tensor


def micro_outputs(path, inputs, count=1):
    """Return the outputs of TFLite Micro, which needs every shape declared."""
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(str(path), arena_size=2**22)
    for number, array in enumerate(inputs):
        interpreter.set_input(array, number)
    interpreter.invoke()
    return [interpreter.get_output(number) for number in range(count)]
