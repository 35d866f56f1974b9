"""Make, for a confined program, the system calls that the kernel alone cannot judge.

A seccomp filter stops the program at such a call and notifies a thread of Remit's. The program can
change its memory and its descriptors at any time, so the thread copies the arguments once, checks
the copies, and makes the call itself on a descriptor of its own. It lets the program's own call go
on only where that grants nothing, as the kernel's rules still apply to it.
"""
