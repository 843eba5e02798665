import pytest
import torch

from engram_host.synthesis.cpu_fuser import CpuFuser
from engram_host.synthesis.fuser import CONTEXT, LAYERS, Fuser
from engram_host.synthesis.layers import CUES


@pytest.mark.parametrize(("scale", "extra_cues", "threads"), [(4, 0, 1), (8, 20, 3)])
def test_it_equals_torch_at_every_size(scale, extra_cues, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    fuser = Fuser(scale, extra_cues=extra_cues).eval().requires_grad_(False)
    for weight in fuser.heads.parameters():
        weight.normal_(0, 0.3)
    fast = CpuFuser(fuser)
    for size in ((8, 8), (9, 13), (31, 66), (31, 66), (10, 35)):
        cues = torch.randn(1, *size, CONTEXT + LAYERS * CUES + extra_cues)
        cues[..., CONTEXT : CONTEXT + LAYERS * CUES : CUES] = torch.randint(2, (*size, LAYERS))
        inputs = torch.randn(1, *size, scale**2), torch.randn(LAYERS, 1, *size, scale**2), cues
        torch.testing.assert_close(fast(*inputs), fuser(*inputs), atol=2e-4, rtol=0)
