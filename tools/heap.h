#pragma once

namespace tenon::cli {

// Has the start of this process's heap use huge pages, where the C library and the kernel can.
// Faulting in small ones is much of the time that a small model takes. This changes how malloc
// works, which is for a program to decide and not for the library.
void UseHugePagesForHeap();

}  // namespace tenon::cli
