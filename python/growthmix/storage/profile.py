"""Profile-likelihood limits in a saved fit, which a fit without its data could not recompute."""

import numpy as np

from growthmix.results.profile import RELATIVE_ROOTS, ProfileLimits
from growthmix.storage.arrays import check_array
from growthmix.storage.parameters import ParameterCodec
from growthmix.storage.schema import ProfileRecord


def encode_profile(profile: ProfileLimits, codec: ParameterCodec) -> ProfileRecord:
    return ProfileRecord(
        default_root=profile.default_root,
        limits=profile.limits.T,
        cutoff=profile.cutoff,
        removal_roots=profile.removal_roots,
        points=codec.encode_blocks(profile.phis),
        point_roots=profile.phi_roots,
    )


def decode_profile(record: ProfileRecord, codec: ParameterCodec, path: str) -> ProfileLimits:
    class_count = len(next(iter(codec.block_indices.values())))
    phi_roots = check_array(record.point_roots, (None,), f"{path}.point_roots")
    limits = codec.decode_named(record.limits, (len(RELATIVE_ROOTS), 2), f"{path}.limits", finite=False)
    return ProfileLimits(
        default_root=record.default_root,
        limits=np.ascontiguousarray(limits.T),
        cutoff=record.cutoff,
        removal_roots=check_array(
            record.removal_roots, (class_count,), f"{path}.removal_roots", finite=False
        ),
        phis=codec.decode_blocks(record.points, phi_roots.shape, f"{path}.points"),
        phi_roots=phi_roots,
    )
