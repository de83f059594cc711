#include "arrays.h"

#include <string.h>

enum { room = 1 << 22, most_arrays = 128 };

static oncejit_buffer* buffer;
static DLTensor whole;
static unsigned char copy[room];
static size_t used;
static struct {
  DLTensor tensor;
  int64_t shape[4];
} arrays[most_arrays];
static int array_count;

void open_arrays(oncejit_engine* engine) {
  CHECK_OK(
      oncejit_buffer_create(engine, (DLDataType){kDLUInt, 8, 1}, room, current_device, &buffer, &message));
  CHECK_OK(oncejit_buffer_view(buffer, &whole, &message));
  used = 0;
  array_count = 0;
}

void close_arrays(void) { oncejit_buffer_destroy(buffer); }

DLTensor* new_array(DLDataType dtype, const int64_t* shape, int rank) {
  static uint32_t seed = 1;
  CHECK(array_count < most_arrays && rank <= 4);
  DLTensor* const tensor = &arrays[array_count].tensor;
  *tensor = (DLTensor){whole.data, whole.device, rank, dtype, arrays[array_count++].shape, NULL, used};
  int64_t count = 1;
  for (int i = 0; i < rank; ++i) count *= tensor->shape[i] = shape[i];
  used += (count * dtype.bits / 8 + 15) / 16 * 16;
  CHECK(used <= room);
  for (int64_t i = 0; i < count; ++i) {
    seed = seed * 1664525 + 1013904223;
    set(tensor, i, (seed >> 25) / 32.0 - 2);
  }
  return tensor;
}

DLTensor* new_integers(const int* values, int64_t count) {
  DLTensor* const tensor = ARRAY(i32, count);
  for (int64_t i = 0; i < count; ++i) set(tensor, i, values[i]);
  return tensor;
}

static unsigned char* place_of(const DLTensor* tensor, int64_t index) {
  const ptrdiff_t start = (char*)tensor->data - (char*)whole.data;
  return copy + start + tensor->byte_offset + index * tensor->dtype.bits / 8;
}

// A bf16 is the upper half of a float.
typedef union {
  float real;
  int32_t integer;
  unsigned char bytes[4];
} Element;

double at(const DLTensor* tensor, int64_t index) {
  const size_t size = tensor->dtype.bits / 8U;
  Element element = {0};
  memcpy(element.bytes + 4 - size, place_of(tensor, index), size);
  return tensor->dtype.code == kDLInt ? (double)element.integer : element.real;
}

void set(const DLTensor* tensor, int64_t index, double value) {
  const size_t size = tensor->dtype.bits / 8U;
  Element element = {(float)value};
  if (tensor->dtype.code == kDLInt) element.integer = (int32_t)value;
  memcpy(place_of(tensor, index), element.bytes + 4 - size, size);
}

void to_device(void) { CHECK_OK(oncejit_buffer_write(buffer, 0, copy, used, &message)); }
void from_device(void) { CHECK_OK(oncejit_buffer_read(buffer, 0, copy, used, &message)); }
