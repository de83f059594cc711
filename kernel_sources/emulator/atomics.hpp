// Atomics and cache hints. One thread of one launch runs at a time, so plain accesses do.
#pragma once

namespace oncejit_emulator {
/// Keeps an operand out of template argument deduction, so that it converts as it would for an overload.
template <class T>
struct Operand {
  using Type = T;
};
}  // namespace oncejit_emulator

#define ONCEJIT_ATOMIC(name, update)                                               \
  template <class T>                                                               \
  T name(T* address, typename oncejit_emulator::Operand<T>::Type value) {          \
    const T old = *address;                                                        \
    *address = update;                                                             \
    return old;                                                                    \
  }                                                                                \
  template <class T>                                                               \
  T name##_block(T* address, typename oncejit_emulator::Operand<T>::Type value) {  \
    return name(address, value);                                                   \
  }                                                                                \
  template <class T>                                                               \
  T name##_system(T* address, typename oncejit_emulator::Operand<T>::Type value) { \
    return name(address, value);                                                   \
  }
ONCEJIT_ATOMIC(atomicAdd, old + value)
ONCEJIT_ATOMIC(atomicSub, old - value)
ONCEJIT_ATOMIC(atomicExch, value)
ONCEJIT_ATOMIC(atomicMin, value < old ? value : old)
ONCEJIT_ATOMIC(atomicMax, value > old ? value : old)
ONCEJIT_ATOMIC(atomicAnd, (old & value))
ONCEJIT_ATOMIC(atomicOr, old | value)
ONCEJIT_ATOMIC(atomicXor, old ^ value)
ONCEJIT_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
ONCEJIT_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef ONCEJIT_ATOMIC

template <class T>
T atomicCAS(T* address, typename oncejit_emulator::Operand<T>::Type expected,
            typename oncejit_emulator::Operand<T>::Type value) {
  return atomicExch(address, *address == expected ? value : *address);
}

#define ONCEJIT_HINTED(load, store)                                           \
  template <class T>                                                          \
  T load(const T* address) {                                                  \
    return *address;                                                          \
  }                                                                           \
  template <class T>                                                          \
  void store(T* address, typename oncejit_emulator::Operand<T>::Type value) { \
    *address = value;                                                         \
  }
ONCEJIT_HINTED(__ldg, __stwb)
ONCEJIT_HINTED(__ldcg, __stcg)
ONCEJIT_HINTED(__ldcs, __stcs)
ONCEJIT_HINTED(__ldcv, __stwt)
#undef ONCEJIT_HINTED
