"""The target and the models that several benchmarks use."""

from pathlib import Path

YARDSTICK = Path(__file__).with_name("yardstick.toml")
TINY = "autoencoder", "resnet8", "dscnn", "mobilenet"  # MLPerf Tiny's, in DATA_FOLDER/tflite
MODELS = {  # within DATA_FOLDER
    "ResNet-8": "tflite/resnet8.tflite",
    "DS-CNN": "tflite/dscnn.tflite",
    "MobileNet": "tflite/mobilenet.tflite",
    "ResNet-18": "onnx/resnet18_no_weights.onnx",
    "ResNet-50": "onnx/resnet50_light.onnx",
    "MobileNetV2": "networks/mobilenetv2_padded.tflite",
    "YOLOv8n": "networks/yolov8n_no_weights.onnx",
}
