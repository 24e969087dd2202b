"""How chains run: warm-up, samplers, diagnostics, and mapping work over devices."""
