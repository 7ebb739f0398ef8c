"""Parameter arrays in a saved fit. They are keyed by block or by name, and never by in-memory position."""

from collections.abc import Sequence

import numpy as np

from growthmix.model.model import Model
from growthmix.storage.arrays import Shape, check_array, require_valid
from growthmix.storage.schema import BlockArrays
from growthmix.support.arrays import Floats, Ints


class ParameterCodec:
    """Converts between a model's parameter vectors and the stored arrays.

    Parameters
    ----------
    model : Model
    stored_names : sequence of str
        The named parameters, in the file's order.

    Attributes
    ----------
    block_names : dict
        By component and then by block, the parameters' names.
    block_indices : dict
        By block key, the indices (classes, parameters) into ``phi``.
    """

    def __init__(self, model: Model, stored_names: Sequence[str]) -> None:
        matches = sorted(stored_names) == sorted(model.names)
        require_valid(matches, "results.parameter_names", "are not the model's")
        stored_index = {name: index for index, name in enumerate(stored_names)}
        self._name_order = np.array([stored_index[name] for name in model.names])
        layout, self._size = model.layout, model.layout.size
        indices = np.arange(layout.size).reshape(layout.class_count, layout.width)
        self.block_names: dict[str, dict[str, tuple[str, ...]]] = {}
        self.block_indices: dict[str, Ints] = {}
        for component, blocks in layout.blocks.items():
            for block in (block for block in blocks if block.size):
                self.block_names.setdefault(component.name, {})[block.name] = block.parameter_names
                self.block_indices[f"{component.name}.{block.name}"] = indices[:, layout.slices[block]]

    def encode_blocks(self, values: Floats) -> BlockArrays:
        """Split the last axis of ``values``, which is laid out as ``phi``."""
        return {key: values[..., indices] for key, indices in self.block_indices.items()}

    def decode_blocks(self, blocks: BlockArrays, shape: Shape, path: str, *, finite: bool = True) -> Floats:
        """Invert `encode_blocks`. ``shape`` gives the leading axes."""
        self._check_keys(list(blocks), path)
        parts = []
        for key, indices in self.block_indices.items():
            block = check_array(blocks[key], (*shape, *indices.shape), f"{path}.{key}", finite=finite)
            shape = block.shape[:-2]
            parts.append(block.reshape(*block.shape[:-2], indices.size))
        order = np.concatenate([indices.ravel() for indices in self.block_indices.values()])
        return np.take(np.concatenate(parts, axis=-1), np.argsort(order), axis=-1)

    def encode_covariance(self, matrix: Floats) -> dict[str, BlockArrays]:
        """Split both axes of a covariance matrix of ``phi``."""
        return {key: self.encode_blocks(matrix[indices]) for key, indices in self.block_indices.items()}

    def decode_covariance(self, blocks: dict[str, BlockArrays], path: str) -> Floats:
        self._check_keys(list(blocks), path)
        rows = {
            key: self.decode_blocks(blocks[key], indices.shape, f"{path}.{key}", finite=False)
            for key, indices in self.block_indices.items()
        }
        matrix = np.empty((self._size, self._size))
        for key, indices in self.block_indices.items():
            matrix[indices] = rows[key]
        return matrix

    def decode_named(self, values: Floats | None, shape: Shape, path: str, *, finite: bool = True) -> Floats:
        """Put the last axis in the model's order of named parameters. ``shape`` gives the leading axes."""
        values = check_array(values, (*shape, len(self._name_order)), path, finite=finite)
        return np.take(values, self._name_order, axis=-1)

    def decode_named_covariance(self, values: Floats | None, shape: Shape, path: str) -> Floats:
        """As `decode_named`, for the last two axes."""
        values = self.decode_named(values, (*shape, len(self._name_order)), path, finite=False)
        return np.take(values, self._name_order, axis=-2)

    def _check_keys(self, keys: list[str], path: str) -> None:
        expected = list(self.block_indices)
        require_valid(set(keys) == set(expected), path, f"should have the blocks {', '.join(expected)}")
