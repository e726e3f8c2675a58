/* Finds data races in kernels that were built with -fsanitize=thread, whose hooks this defines.
 *
 * Two accesses are in order if one thread makes both, or a barrier that both threads met lies between them. */
#include <unordered_map>

struct Access { long block = -1; unsigned thread, block_barriers, warp_barriers; };
struct History { Access write, reads[2]; };

static const size_t MAX_ADDRESSES = 1 << 18; /* Of each launch, to bound the time. */
static std::unordered_map<size_t, History> histories;

static bool precedes(const Access &other) {
    const Fibre &self = fibres[threadIdx.x];
    if (other.block != blockIdx.x) return other.block < 0;
    if (other.thread == threadIdx.x || other.block_barriers < block_barriers) return true;
    return other.thread / 32 == threadIdx.x / 32 && self.mask >> other.thread % 32 & 1 && other.warp_barriers < self.warp_barriers;
}

static void touch(void *pointer, bool writes) {
    size_t address = (size_t)pointer, on_chip = address - (size_t)dynamic_shared;
    if (on_chip < SHARED_BYTES) address = on_chip + (size_t)blockIdx.x * SHARED_BYTES;
    else if (address < watched_from || address >= watched_to) return;
    if (histories.size() > MAX_ADDRESSES) return;
    History &history = histories[address];
    if (!precedes(history.write) || (writes && !(precedes(history.reads[0]) && precedes(history.reads[1])))) fault = RACE;
    Access &latest = writes ? history.write : history.reads[!precedes(history.reads[0])];
    latest = {blockIdx.x, threadIdx.x, block_barriers, fibres[threadIdx.x].warp_barriers};
}

#define HOOKS(size) \
    void __tsan_read##size(void *pointer) { touch(pointer, false); } \
    void __tsan_write##size(void *pointer) { touch(pointer, true); }
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
void __tsan_read_range(void *, size_t) {}
void __tsan_write_range(void *, size_t) {}
}
