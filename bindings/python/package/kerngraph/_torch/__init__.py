"""Recording PyTorch code. These modules import PyTorch, so they are loaded only when it is used.

A step is warmed up (`warm_up`) under a dispatch mode (`trace`) that finds its memory, and the
warm-up is undone (`undo`). It is then recorded in a `torch.cuda.CUDAGraph`'s capture (`record`).
`step` joins the two, and `runtime` has what an executable does before and after each run.
"""
