"""`omline convert`: a trained YOLOv8 to a validated ONNX model with its card, then to an FP16 TensorRT engine."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        nargs="?",
        metavar="MODEL",
        help="an ultralytics .pt, a state dict or ONNX (default: only build the shipped model's engine)",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="the model to write (default: ./NAME.omline.onnx)")
    parser.add_argument("--card", type=Path, metavar="FILE", help="JSON with any keys of the model card")
    parser.add_argument(
        "--cache", type=Path, metavar="DIR", help="where TensorRT engines are kept (default: ~/.cache/omline)"
    )


def run(arguments: argparse.Namespace) -> int:
    from appliance.errors import UsageError
    from convert.cards import read_card_file
    from convert.engine import prepare_engines
    from convert.export import export_model
    from engines.model import load_model

    if arguments.model is None:
        if arguments.out or arguments.card:
            raise UsageError("--out and --card need a MODEL to convert")
        model = load_model()
    else:
        out = arguments.out or Path(f"{arguments.model.stem}.omline.onnx")
        if out.is_dir():
            raise UsageError(f"--out must name a file, and {out} is a folder")
        model = export_model(arguments.model, out, read_card_file(arguments.card) if arguments.card else None)
    print(f"model     {model.path} ({model.identity}, {len(model.data) / 1e6:.1f} MB)")
    print("graph     dynamic batch, FP16 convolutions, FP32 box decoding")
    print("card      (if the model was trained otherwise, say so with --card)")
    for key, value in model.card.model_dump(mode="json", exclude={"version"}).items():
        print(f"  {key:20}{value}")
    for line in prepare_engines(model, arguments.cache):
        print(f"TensorRT  {line}", flush=True)
    return 0
