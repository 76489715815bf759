import subprocess
import sys

JOBS = """
import sys
import numba, numpy as np, octa_rt
from octa_rt.output.exports import EXPORTS
from octa_rt.simulate import simulate_scan
from octa_rt.simulate.retina import simulate_eye
from octa_rt.cli.warm_up import warm_up

def compiled():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("octa_rt")]
    kernels = [k for m in modules for k in vars(m).values() if isinstance(k, numba.core.dispatcher.Dispatcher)]
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}

warm_up()
before = compiled()
simulated = simulate_scan((40, 56, 48), (2, 2, 2), 1)
scan = simulated.scan
scan.flags.writeable = False
for source, spacing, settings in [
    (np.log(scan).T, (4, 3, 3), {"roi": ((2, 30), (None, None), (1, 20)), "order_from": "penetrating"}),
    ((scan * (200 / scan.max())).astype(">u2"), (1, 1, 1), {"order_points_um": [(1, 2, 3)]}),
    (scan, (2, 2, 2), {"prune_radii": 1, "bridge_gap_um": 9, "min_branch_um": 4, "precision": "fast"}),
]:
    result = octa_rt.analyze(source, spacing, device="cpu", **settings)
result.save(sys.argv[1], exports=EXPORTS)
review = octa_rt.Review(sys.argv[1])
for layer in (None, "scan", "enhanced", "mask"):
    added = review.draw([(10, 10, 10), (40, 60, 50)], on=layer)
    review.delete(*added)
review.queue(), review.save()
octa_rt.extract_graph(simulated.mask.T.astype(float), (1, 2, 3), min_component_voxels=5)
eye = simulate_eye((200, 72, 80), seed=1)
octa_rt.analyze_retina(eye.octa.astype(float), (3, 12, 12), device="cpu", vessels="large", eye="os")
print(sorted(compiled() - before))
"""


def test_no_job_compiles_anything_after_the_warm_up(tmp_path):
    done = subprocess.run([sys.executable, "-c", JOBS, tmp_path / "out"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
