# A source meter with a lamp across it, for pyvisa-sim. It answers in amperes.
spec: "1.1"
devices:
  source meter:
    eom:
      TCPIP INSTR: { q: "\n", r: "\n" }
    dialogues:
      - { q: "*IDN?", r: "Tiebreak,simulated source meter,0,1" }
      - { q: "MEAS:CURR:AT? 1", r: "{RANDOM(0.023, 0.027, 1):.5f}" }
      - { q: "MEAS:CURR:AT? 2", r: "{RANDOM(0.036, 0.040, 1):.5f}" }
      - { q: "MEAS:CURR:AT? 4", r: "{RANDOM(0.055, 0.059, 1):.5f}" }
      - { q: "MEAS:CURR:AT? 8", r: "{RANDOM(0.085, 0.089, 1):.5f}" }
      - { q: "MEAS:CURR:AT? 12", r: "{RANDOM(0.109, 0.113, 1):.5f}" }
resources:
  TCPIP::localhost::INSTR: { device: source meter }
