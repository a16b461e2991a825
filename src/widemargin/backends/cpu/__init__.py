"""Vector code for the processor: layouts of rows, and the fused tiles that stream them."""
