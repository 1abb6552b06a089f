// What CUDA adds to C++, as far as CuPy's kernels and ours use it. It precedes every kernel.

// A precompiled header leaves its templates to be instantiated anew for each kernel. Those of C++'s
// special functions, which CUDA lacks, would take a third of the time.
#define _GLIBCXX_BITS_SPECFUN_H

#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "launcher.h"

#define __CUDACC_VER_MAJOR__ 13
#define __device__
#define __host__
#define __global__
#define __constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define __shared__ alignas(16) static  // Only one block runs at a time.

// Barriers and shuffles.

constexpr int warpSize = 32;
inline void __syncthreads() { emulator_wait_for_block(); }
inline void __syncwarp(unsigned = 0) { emulator_wait_for_warp(); }
inline void __threadfence() {}

inline int emulator_thread() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// The value of another lane among each `width` threads, or our own if there is no such lane.
template <class T>
T emulator_shuffle(T value, int lane, int width) {
    int thread = emulator_thread();
    memcpy(emulator_shuffle_slots[thread], &value, sizeof value);
    __syncwarp();
    if (0 <= lane && lane < width) {
        memcpy(&value, emulator_shuffle_slots[thread - thread % width + lane], sizeof value);
    }
    __syncwarp();
    return value;
}

#define SHUFFLE(name, lane)                                       \
    template <class T>                                            \
    T name(unsigned, T value, int other, int width = warpSize) {  \
        int own = emulator_thread() % width;                      \
        return emulator_shuffle(value, lane, width);              \
    }
SHUFFLE(__shfl_sync, other % width)
SHUFFLE(__shfl_up_sync, own - other)
SHUFFLE(__shfl_down_sync, own + other)
SHUFFLE(__shfl_xor_sync, own ^ other)
#undef SHUFFLE

// Atomics. A thread is never interrupted, so plain code will do.

#define ATOMIC(name, T, updated)         \
    inline T name(T* place, T value) {   \
        T old = *place;                  \
        *place = updated;                \
        return old;                      \
    }
#define INTEGER_ATOMICS(T)                          \
    ATOMIC(atomicAdd, T, old + value)               \
    ATOMIC(atomicSub, T, old - value)               \
    ATOMIC(atomicExch, T, value)                    \
    ATOMIC(atomicMin, T, value < old ? value : old) \
    ATOMIC(atomicMax, T, value > old ? value : old) \
    inline T atomicCAS(T* place, T expected, T value) { \
        return *place == expected ? atomicExch(place, value) : *place; \
    }
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ATOMIC(atomicAdd, float, old + value)
ATOMIC(atomicAdd, double, old + value)
#undef INTEGER_ATOMICS
#undef ATOMIC

// Bits.

inline double sinpi(double x) { return __builtin_sin(3.141592653589793 * __builtin_fmod(x, 2)); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

// Mathematics that C lacks. CUDA's min and max drop a NaN, as fmin and fmax do.

#define INTEGER_EXTREMES(T)                            \
    inline T min(T a, T b) { return a < b ? a : b; }   \
    inline T max(T a, T b) { return a > b ? a : b; }
INTEGER_EXTREMES(int)
INTEGER_EXTREMES(unsigned)
INTEGER_EXTREMES(long)
INTEGER_EXTREMES(unsigned long)
INTEGER_EXTREMES(long long)
INTEGER_EXTREMES(unsigned long long)
#undef INTEGER_EXTREMES
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline long long __float2ll_rn(float x) { return llrintf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// Describing a kernel to the launcher: `Kernel entry = emulator_describe<name>(name);`

template <auto function, class... Parameters>
struct EmulatorEntry {
    static constexpr unsigned long sizes[] = {sizeof(Parameters)..., 0};

    // Within braces the arguments are evaluated in order, which a plain call does not promise.
    EmulatorEntry(Parameters&... values) { function(values...); }
    static void call(void** next) { EmulatorEntry{*static_cast<Parameters*>(*next++)...}; }
};

template <auto function, class... Parameters>
constexpr Kernel emulator_describe(void (*)(Parameters...)) {
    using Entry = EmulatorEntry<function, Parameters...>;
    return {Entry::call, Entry::sizes};
}

// Nearly every kernel starts with these, so they are precompiled with the rest.
#include <cupy/complex.cuh>
// The functions of the next two are made inline, so that only a kernel that calls one compiles it.
#undef __device__
#define __device__ inline
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#undef __device__
#define __device__
#include <cupy/math_constants.h>
