"""Drive a source meter through PyVISA: python visa_loop.py [HOST:PORT]

For a real meter, call ResourceManager() with no argument, and give the meter's own address.
"""

import sys
from pathlib import Path

import pyvisa

import tiebreak

HERE = Path(__file__).parent
address = sys.argv[1] if len(sys.argv) > 1 else "localhost:50051"

resources = pyvisa.ResourceManager(f"{HERE / 'source_meter.yaml'}@sim")
meter = resources.open_resource(
    "TCPIP::localhost::INSTR", read_termination="\n", write_termination="\n"
)

with meter, tiebreak.connect(address) as lab:
    session = lab.open("lamp-visa", HERE / "lamp.toml")
    step = session.suggest()
    while not step.done:
        amperes = float(meter.query(f"MEAS:CURR:AT? {step.design['voltage']}"))
        step = session.observe(step.design, {"current": 1000 * amperes})
    print(f"{step.reason}: {step.message}")
