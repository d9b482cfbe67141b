"""What only a GPU can show: PyTorch's streams, graphs and allocator. Each test has a process of its
own, in which calls are not wrapped by devices.py."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.cuda


def python(code):
    start = "import eaves, torch\nx = torch.randn(64, 2048, device='cuda')\n"
    command = [sys.executable, "-c", start + textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True)


PROGRAMS = {
    "a side stream": """
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            assert eaves.mul(x.fill_(3), 2).eq(6).all()
            torch.cuda._sleep(100_000_000)
            assert eaves.mul(x.fill_(4), 2, out=torch.empty_like(x)).eq(8).all()
            torch.cuda._sleep(100_000_000)
            assert eaves.foreach_mul([x.fill_(5)], 2)[0].eq(10).all()
    """,
    "a graph": """
        index = torch.randint(64, (64,), device="cuda")
        def step():
            y = eaves.index_add(eaves.rms_norm(x), 0, index, eaves.sort(x, -1).values)
            return eaves.sum(eaves.interpolate(eaves.linear(y, x)[None], [100], mode="linear"), 1)
        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = step()
        x.normal_()
        graph.replay()
        assert torch.equal(result, step())
    """,
    "scratch from PyTorch": """
        torch.cuda.reset_peak_memory_stats()
        y = eaves.argsort(x, -1)
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() >= 32 * x.numel()
    """,
    "training": """
        ours, theirs = (torch.ones(2048, device="cuda", requires_grad=True) for _ in range(2))
        eaves.gelu(eaves.rms_norm(x, ours, 1e-6)).mean().backward()
        torch.nn.functional.gelu(torch.rms_norm(x, [2048], theirs, 1e-6)).mean().backward()
        torch.testing.assert_close(ours.grad, theirs.grad)
        eaves.optim.AdamW([ours]).step()
        torch.optim.AdamW([theirs]).step()
        torch.testing.assert_close(ours, theirs)
    """,
    "plain PyTorch under enabled()": """
        torch.manual_seed(0)
        layers = torch.nn.LayerNorm(2048), torch.nn.Linear(2048, 2048), torch.nn.GELU()
        model = torch.nn.Sequential(*layers, torch.nn.RMSNorm(2048), torch.nn.Softmax(-1)).cuda()
        x, seed = torch.randn(2, 4096, 2048, device="cuda")
        def step():
            y = model(x)
            return y, *torch.autograd.grad(y, list(model.parameters()), seed)
        with eaves.enabled() as log:
            ours = step()
        assert len(log.served) >= 4, log.served
        torch.testing.assert_close(ours, step(), atol=1e-5, rtol=1e-4)
    """,
    "more than 2^32 elements": """
        big = torch.zeros(2**32 + 8, dtype=torch.bfloat16, device="cuda")
        big[-1] = 1
        doubled = eaves.add(big, big)
        assert eaves.max(doubled, 0).indices == 2**32 + 7 and eaves.sum(doubled) == 2
        assert eaves.permute(big.view(-1, 8), [1, 0])[-1, -1] == 1
        assert eaves.cat([big[1:], big[-1:]])[-3:].tolist() == [0, 1, 1]
        assert eaves.add(big.view(2, -1), big[-1:].expand(2, 1))[1, -1] == 2
        assert eaves.softmax(big.view(-1, 8), -1)[-1].argmax() == 7
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    run = python(PROGRAMS[name])
    assert run.returncode == 0, run.stderr


def test_a_bad_index_is_reported_at_the_next_synchronisation():
    run = python("""
        eaves.embedding(torch.tensor([64], device="cuda"), x)
        print("returned")
        torch.cuda.synchronize()
    """)
    assert "returned" in run.stdout and "device-side assert" in run.stderr
    assert "embedding: indices: expected values from 0 to 63, got 64" in run.stdout
