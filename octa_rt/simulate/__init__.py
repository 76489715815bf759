"""Vessel networks with known graphs, and angiograms of them."""

from octa_rt.simulate.drawing import draw, draw_centrelines, draw_mask
from octa_rt.simulate.framing import Framing
from octa_rt.simulate.growth import Anatomy, grow_network, random_anatomy
from octa_rt.simulate.network import VesselNetwork, load_cortex_graph
from octa_rt.simulate.optics import Optics, random_optics
from octa_rt.simulate.render import render_scan
from octa_rt.simulate.scene import Simulation, simulate_scan
from octa_rt.simulate.visits import Place, Pose, clouded

__all__ = [
    "Anatomy",
    "Framing",
    "Optics",
    "Place",
    "Pose",
    "Simulation",
    "VesselNetwork",
    "clouded",
    "draw",
    "draw_centrelines",
    "draw_mask",
    "grow_network",
    "load_cortex_graph",
    "random_anatomy",
    "random_optics",
    "render_scan",
    "simulate_scan",
]
