"""The baseline architectures of the SA-SGRU, SMNN and SCNN papers."""
