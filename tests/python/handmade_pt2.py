"""Archives in the layout of `torch.export.save`, with graphs that PyTorch would not write, or not quickly."""

import json
import zipfile


def named(name):
    return {"as_tensor": {"name": name}}


def node(op, output, *arguments):
    inputs = [{"name": "", "arg": named(each) if isinstance(each, str) else each} for each in arguments]
    return {"target": op, "inputs": inputs, "outputs": [named(output)]}


def description(nodes, shape=(2, 3)):
    """Of a program from the float32 "x" to "y"."""
    types = {"x": {"dtype": 7, "sizes": [{"as_int": size} for size in shape]}}
    module = {
        "graph": {"inputs": [named("x")], "nodes": nodes, "outputs": [named("y")], "tensor_values": types},
        "signature": {"input_specs": [{"user_input": {}}], "output_specs": [{"user_output": {}}]},
        "module_call_graph": [{"signature": {"out_spec": '[1, {"type": null}]'}}],
    }
    return json.dumps({"schema_version": {"major": 8}, "graph_module": module})


def write_archive(path, text):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("m/archive_format", "pt2")
        archive.writestr("m/models/model.json", text)
        for folder in ("weights", "constants"):
            archive.writestr(f"m/data/{folder}/model_{folder}_config.json", '{"config": {}}')
    return path
