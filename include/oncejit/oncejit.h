// The C interface, for C99 and later and for bindings. It needs DLPack's header, 0.6 or later.
//
// - A function that can fail returns a status. Its last parameter, `message`, may be null. Otherwise it is
//   set to null on success, and on failure to a text for `oncejit_text_free` (null if memory ran out).
// - A struct that starts with `size` may gain fields. Zero all of it, and set `size` to its `sizeof`. A field
//   left at zero takes its default or is left out, unless it says otherwise. Other structs never change.
// - No pointer is kept after a call, except the callbacks of `oncejit_options` and their `user`.
// - Every function may be called from any thread. A stream is a `CUstream` or `hipStream_t`, or null.
// - A `DLDevice` of zeros is the stream's device, else the thread's current one, else the first.
#ifndef ONCEJIT_ONCEJIT_H
#define ONCEJIT_ONCEJIT_H

#include <stddef.h>
#include <stdint.h>

#include <dlpack/dlpack.h>

// NOLINTBEGIN(modernize-use-using, modernize-redundant-void-arg): this is C
#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef int32_t oncejit_status;
enum {
  ONCEJIT_OK = 0,
  ONCEJIT_INVALID_ARGUMENT = 1,  // a handle, value, tensor, option or launch argument is wrong
  ONCEJIT_INVALID_TEMPLATE = 2,  // a template's declarations or includes are wrong
  ONCEJIT_COMPILE_FAILED = 3,    // the message holds the compiler's diagnostics
  ONCEJIT_UNAVAILABLE = 4,       // no such compiler, driver or device on this machine
  ONCEJIT_DEVICE_FAILED = 5,     // the driver reported a failure
  ONCEJIT_FROZEN = 6,            // the request needs a compile, and the engine is frozen
  ONCEJIT_STORM = 7,             // strict mode met a run of near-identical templates
  ONCEJIT_IO_FAILED = 8,         // a file could not be read or written
  ONCEJIT_DAMAGED = 9,           // stored bytes are not what oncejit wrote
  ONCEJIT_OUT_OF_MEMORY = 10,    // the host's
  ONCEJIT_CALLBACK_FAILED = 11,  // a callback returned something other than 0
  ONCEJIT_INTERNAL = 12          // any other failure
};

/// `0.1.0`: the version of the library that is loaded.
const char* oncejit_version(void);
/// `invalid_argument`; `unknown` for a number that is no status.
const char* oncejit_status_name(oncejit_status status);
/// Frees a message, or the text of the metrics. Null is fine, as for every function that destroys.
void oncejit_text_free(char* text);

// The engine.

/// Loads templates and keeps their binaries. Make one and keep it.
typedef struct oncejit_engine oncejit_engine;

/// For a switch whose zero leaves it to the environment.
enum { ONCEJIT_OFF = -1, ONCEJIT_ON = 1 };
enum { ONCEJIT_LOG_DEBUG = 1, ONCEJIT_LOG_INFO = 2, ONCEJIT_LOG_WARN = 3, ONCEJIT_LOG_ERROR = 4 };

/// Something that happened on a miss. It and its texts last as long as the callback.
typedef struct oncejit_event {
  size_t size;       // the library's: read no field beyond it
  const char* kind;  // `compile_started`, `compiled`, `compile_failed`, `disk_hit`, `damaged_entry`, ...
  const char* template_name;
  const char* settings;  // `T=bf16 head_dim=128`
  const char* target;
  const char* reason;   // why the binary was compiled: `first_use`, `parameter`, ...
  const char* message;  // the log line
  int64_t nanoseconds;
} oncejit_event;

/// The fields of `oncejit::Options`. One left at zero takes its environment variable, then its default.
typedef struct oncejit_options {
  size_t size;
  const char* cache_dir;       // an empty text turns the disk cache off
  const char* cache_max_size;  // such as `500M`
  const char* frozen_manifest;
  const char* record;
  const char* nvrtc;
  const char* hiprtc;
  const char* const* read_only_caches;  // null takes the variable, and a count of 0 means none
  size_t read_only_cache_count;
  const char* remote;  // an empty text turns the remote cache off
  const char* remote_secret;
  const char* remote_expiry;  // this and the next: such as `12h` or `500ms`
  const char* remote_timeout;
  const char* remote_ca;
  const char* remote_certificate;
  int32_t emulate;       // 32, 64 or ONCEJIT_OFF
  int32_t cache_shared;  // this and the next four: ONCEJIT_ON or ONCEJIT_OFF
  int32_t frozen;
  int32_t strict;
  int32_t remote_read_only;
  int32_t tuned;
  int32_t log_level;  // one of ONCEJIT_LOG_*, or ONCEJIT_OFF
  int32_t lock_timeout_ms;
  /// Both are called from any thread, until `oncejit_engine_destroy` returns.
  void (*log_sink)(void* user, int32_t level, const char* line);
  void (*on_event)(void* user, const oncejit_event* event);
  void* user;
} oncejit_options;

/// `options` may be null.
oncejit_status oncejit_engine_create(const oncejit_options* options, oncejit_engine** engine, char** message);
/// No other call may be using `engine`. Its templates, kernels and buffers stay valid.
void oncejit_engine_destroy(oncejit_engine* engine);

// Devices and their memory.

typedef struct oncejit_device_info {
  size_t size;
  DLDevice device;  // what tensors on it carry: `kDLCPU` for the emulator
  char name[256];
  char target[32];  // `sm_90`
  int32_t warp_size;
  int32_t multiprocessors;
  size_t max_shared_bytes;  // for one block, static and dynamic together
} oncejit_device_info;

/// 0 where there is no driver or no GPU.
oncejit_status oncejit_device_count(oncejit_engine* engine, int32_t* count, char** message);
/// The device of that index, or with -1 the one that a `DLDevice` of zeros means. Set `info->size` first.
oncejit_status oncejit_device_describe(oncejit_engine* engine, int32_t index, oncejit_device_info* info,
                                       char** message);
/// Waits for the stream's work, and fails if a kernel in it did.
oncejit_status oncejit_synchronize(oncejit_engine* engine, DLDevice device, void* stream, char** message);

/// Device memory, for programs that have no allocator of their own.
typedef struct oncejit_buffer oncejit_buffer;

oncejit_status oncejit_buffer_create(oncejit_engine* engine, DLDataType dtype, size_t count, DLDevice device,
                                     oncejit_buffer** buffer, char** message);
void oncejit_buffer_destroy(oncejit_buffer* buffer);
/// All of it as one dimension, with null strides, so that another `ndim` and `shape` give another dense view.
oncejit_status oncejit_buffer_view(oncejit_buffer* buffer, DLTensor* view, char** message);
/// These copy `bytes` bytes at element `first`. They wait for the device's earlier work, and for the copy.
oncejit_status oncejit_buffer_write(oncejit_buffer* buffer, size_t first, const void* from, size_t bytes,
                                    char** message);
oncejit_status oncejit_buffer_read(oncejit_buffer* buffer, size_t first, void* to, size_t bytes,
                                   char** message);

// Templates and kernels. Both are valid until the process ends, and neither is destroyed.

typedef struct oncejit_template oncejit_template;

/// One entry point of one specialization, for any device and any shape. Copy it freely. Zeros are no kernel.
typedef struct oncejit_kernel {
  uint64_t opaque[2];
} oncejit_kernel;

typedef struct oncejit_template_options {
  size_t size;
  const char* const* include_dirs;
  size_t include_dir_count;
  const char* const* compiler_options;  // spelt as for NVRTC, whichever compiler runs
  size_t compiler_option_count;
} oncejit_template_options;

/// These read a template and every header it includes. `options` may be null.
oncejit_status oncejit_load(oncejit_engine* engine, const char* file, const oncejit_template_options* options,
                            oncejit_template** loaded, char** message);
oncejit_status oncejit_load_source(oncejit_engine* engine, const char* name, const char* source,
                                   const oncejit_template_options* options, oncejit_template** loaded,
                                   char** message);
oncejit_status oncejit_load_builtin(oncejit_engine* engine, const char* name,
                                    const oncejit_template_options* options, oncejit_template** loaded,
                                    char** message);

/// A compile-time parameter's value.
typedef struct oncejit_setting {
  const char* name;
  const char* text;  // as the template spells it: `bf16`, `true`, `128`
  int64_t integer;   // the value where `text` is null
} oncejit_setting;

/// Picks a specialization; nothing is compiled yet. Every parameter that is not `tunable` needs a value.
oncejit_status oncejit_specialize(oncejit_template* loaded, const oncejit_setting* settings,
                                  size_t setting_count, oncejit_kernel* kernel, char** message);
/// Every specialization that agrees with `fixed`. A parameter that is left out takes each of its values, a
/// tunable one only its default. `count` gets their number, and `kernels` the first `capacity` of them.
oncejit_status oncejit_specializations(oncejit_template* loaded, const oncejit_setting* fixed,
                                       size_t fixed_count, oncejit_kernel* kernels, size_t capacity,
                                       size_t* count, char** message);
/// Another entry point of the same module. `oncejit_specialize` gives the first one declared.
oncejit_status oncejit_kernel_entry(oncejit_kernel kernel, const char* name, oncejit_kernel* entry,
                                    char** message);
/// An integer parameter's value, such as a block size that was left at its default.
oncejit_status oncejit_kernel_integer(oncejit_kernel kernel, const char* parameter, int64_t* value,
                                      char** message);

/// Gets the binary for the device, from the cache or the compiler, and loads it.
oncejit_status oncejit_prepare(oncejit_kernel kernel, DLDevice device, void* stream, char** message);
/// The same, but it never waits for the compiler: `ready` is 0 while a background thread gets the binary.
oncejit_status oncejit_try_prepare(oncejit_kernel kernel, DLDevice device, void* stream, int32_t* ready,
                                   char** message);

enum {
  ONCEJIT_INTEGER = 1,        // `integer`
  ONCEJIT_UNSIGNED = 2,       // the bits of `integer`, as a `uint64_t`
  ONCEJIT_REAL = 3,           // `real`
  ONCEJIT_POINTER = 4,        // `address`, of device memory that holds `dtype`; zeros there mean `void`
  ONCEJIT_CONST_POINTER = 5,  // the same, and the kernel may not write to it
  ONCEJIT_TENSOR = 6,         // `address` of a `DLTensor`: the kernel gets its first element's address
  ONCEJIT_STRUCT = 7          // `address` of host memory, of which the kernel gets `integer` bytes
};

/// A launch argument. It is checked against the kernel's parameter, and a number is converted to that type.
typedef struct oncejit_argument {
  int32_t kind;
  DLDataType dtype;
  int64_t integer;
  double real;
  const void* address;
} oncejit_argument;

/// Where and how a kernel runs. Nothing here reaches the compiler.
typedef struct oncejit_launch_options {
  size_t size;
  int64_t grid[3];  // give all three: a 0 makes the grid empty, and then nothing runs
  int64_t block[3];
  size_t shared_bytes;
  void* stream;
  DLDevice device;  // by default, that of the ONCEJIT_TENSOR arguments
  int64_t cluster[3];
  int32_t cooperative;
  int32_t overlap;  // programmatic dependent launch
} oncejit_launch_options;

/// Queues the kernel. The first launch on a device does what `oncejit_prepare` does.
oncejit_status oncejit_launch(oncejit_kernel kernel, const oncejit_launch_options* options,
                              const oncejit_argument* arguments, size_t argument_count, char** message);

// Deployment.

typedef struct oncejit_warm_options {
  size_t size;
  const char* manifest;  // a file; give this, kernels or both
  const oncejit_kernel* kernels;
  size_t kernel_count;
  const char* const* targets;  // by default the manifest's, else those of the engine's devices
  size_t target_count;
  size_t jobs;  // compiles at a time; by default one for each core
} oncejit_warm_options;

/// Gets every binary through the cache, in parallel and with no GPU. A failure does not stop the rest: the
/// status is the first one's, and the message names them all.
oncejit_status oncejit_warm(oncejit_engine* engine, const oncejit_warm_options* options, char** message);
/// From now on, a request that would compile is ONCEJIT_FROZEN. With a manifest's file, which may be null,
/// this also verifies its binaries and holds them in memory.
oncejit_status oncejit_freeze(oncejit_engine* engine, const char* manifest, char** message);
/// Adds the specializations that have been launched or prepared so far to a manifest's file, or makes it.
oncejit_status oncejit_record(oncejit_engine* engine, const char* manifest, char** message);

// Counters.

/// `launches`, `compiles`, ..., then `compiles_for_first_use` and the other reasons. Null past the last.
const char* oncejit_counter_name(size_t index);
/// A counter of the templates of that name, or with a null name of all.
oncejit_status oncejit_counter(oncejit_engine* engine, const char* template_name, const char* counter,
                               uint64_t* value, char** message);
/// The Prometheus text exposition of the counters, for `oncejit_text_free`.
oncejit_status oncejit_prometheus_text(oncejit_engine* engine, char** text, char** message);

// The built-in operations. Each field means what its namesake under <oncejit/ops/> does, and an optional
// tensor may be null. Each `_kernel` function gives the specialization that such tensors take, to warm it.

typedef struct oncejit_rope_arguments {
  size_t size;
  const DLTensor* q;
  const DLTensor* k;
  const DLTensor* cos;
  const DLTensor* sin;
  const DLTensor* q_out;
  const DLTensor* k_out;
  const DLTensor* positions;
  int32_t interleaved;
  int32_t rotary_dim;
  void* stream;
} oncejit_rope_arguments;

oncejit_status oncejit_rope_forward(oncejit_engine* engine, const oncejit_rope_arguments* arguments,
                                    char** message);
/// q and k are the gradients of forward's outputs, and the outputs are the gradients of its inputs.
oncejit_status oncejit_rope_backward(oncejit_engine* engine, const oncejit_rope_arguments* arguments,
                                     char** message);
oncejit_status oncejit_rope_kernel(oncejit_engine* engine, DLDataType dtype, int64_t head_dim,
                                   int32_t interleaved, oncejit_kernel* kernel, char** message);

enum { ONCEJIT_ROUNDING_LLAMA = 0, ONCEJIT_ROUNDING_FP32 = 1, ONCEJIT_ROUNDING_GEMMA = 2 };

typedef struct oncejit_rms_norm_arguments {
  size_t size;
  const DLTensor* x;
  const DLTensor* weight;
  const DLTensor* out;
  const DLTensor* residual;
  const DLTensor* sum;
  float eps;  // has no default: 0 is 0
  int32_t rounding;
  void* stream;
} oncejit_rms_norm_arguments;

typedef struct oncejit_rms_norm_gradients {
  size_t size;
  const DLTensor* x;
  const DLTensor* weight;
  const DLTensor* out_gradient;
  const DLTensor* sum_gradient;
  const DLTensor* x_gradient;
  const DLTensor* weight_gradient;
  const DLTensor* workspace;
  float eps;  // has no default
  int32_t rounding;
  void* stream;
} oncejit_rms_norm_gradients;

oncejit_status oncejit_rms_norm_forward(oncejit_engine* engine, const oncejit_rms_norm_arguments* arguments,
                                        char** message);
oncejit_status oncejit_rms_norm_backward(oncejit_engine* engine, const oncejit_rms_norm_gradients* arguments,
                                         char** message);
/// How many f32 elements backward's workspace needs.
oncejit_status oncejit_rms_norm_workspace_size(oncejit_engine* engine, const DLTensor* x, void* stream,
                                               int64_t* elements, char** message);
oncejit_status oncejit_rms_norm_kernel(oncejit_engine* engine, DLDataType dtype, DLDataType weight_dtype,
                                       oncejit_kernel* kernel, char** message);

enum { ONCEJIT_SILU = 0, ONCEJIT_GELU_TANH = 1, ONCEJIT_GELU_ERF = 2 };

typedef struct oncejit_gated_arguments {
  size_t size;
  const DLTensor* gate;
  const DLTensor* up;
  const DLTensor* out;
  int64_t activation;
  void* stream;
} oncejit_gated_arguments;

typedef struct oncejit_gated_gradients {
  size_t size;
  const DLTensor* gate;
  const DLTensor* up;
  const DLTensor* out_gradient;
  const DLTensor* gate_gradient;
  const DLTensor* up_gradient;
  int64_t activation;
  void* stream;
} oncejit_gated_gradients;

oncejit_status oncejit_gated_forward(oncejit_engine* engine, const oncejit_gated_arguments* arguments,
                                     char** message);
oncejit_status oncejit_gated_backward(oncejit_engine* engine, const oncejit_gated_gradients* arguments,
                                      char** message);
oncejit_status oncejit_gated_kernel(oncejit_engine* engine, DLDataType dtype, int64_t activation,
                                    oncejit_kernel* kernel, char** message);

enum { ONCEJIT_REDUCTION_MEAN = 0, ONCEJIT_REDUCTION_SUM = 1, ONCEJIT_REDUCTION_NONE = 2 };

typedef struct oncejit_objective {
  size_t size;
  const DLTensor* labels;
  const DLTensor* class_weights;
  const int64_t* ignore_index;  // in host memory; by default -100
  int32_t reduction;
  float label_smoothing;
  float softcap;
  float z_loss;
} oncejit_objective;

typedef struct oncejit_cross_entropy_arguments {
  size_t size;
  const DLTensor* logits;
  const oncejit_objective* objective;
  const DLTensor* statistics;
  const DLTensor* loss;
  const DLTensor* logits_gradient;
  void* stream;
} oncejit_cross_entropy_arguments;

oncejit_status oncejit_cross_entropy_forward(oncejit_engine* engine,
                                             const oncejit_cross_entropy_arguments* arguments,
                                             char** message);
oncejit_status oncejit_cross_entropy_backward(oncejit_engine* engine,
                                              const oncejit_cross_entropy_arguments* arguments,
                                              char** message);
/// How many f32 elements the statistics need. This and the kernel serve the linear form too.
oncejit_status oncejit_cross_entropy_statistics_size(int64_t tokens, int64_t classes, int64_t* elements,
                                                     char** message);
oncejit_status oncejit_cross_entropy_kernel(oncejit_engine* engine, DLDataType dtype, oncejit_kernel* kernel,
                                            char** message);

enum { ONCEJIT_PRODUCT_LOGITS = 0, ONCEJIT_PRODUCT_HIDDEN_GRADIENT = 1, ONCEJIT_PRODUCT_WEIGHT_GRADIENT = 2 };

/// `out = left @ right`, or `out +=` that, for the caller's BLAS to queue on the stream. The tensors have two
/// dimensions and their strides, and last as long as the callback.
typedef struct oncejit_product {
  size_t size;  // the library's: read no field beyond it
  const DLTensor* left;
  const DLTensor* right;
  const DLTensor* out;
  int32_t kind;
  int32_t accumulate;
  int64_t first_token;
  int64_t tokens;
  void* stream;
} oncejit_product;

typedef struct oncejit_linear_cross_entropy_arguments {
  size_t size;
  const DLTensor* hidden;
  const DLTensor* weight;
  const oncejit_objective* objective;
  const DLTensor* logits;
  const DLTensor* statistics;
  const DLTensor* loss;
  const DLTensor* hidden_sums;
  const DLTensor* weight_sums;
  const DLTensor* loss_gradient;
  /// Returns 0, or anything else to end the call with ONCEJIT_CALLBACK_FAILED.
  int32_t (*multiply)(void* user, const oncejit_product* product);
  void* user;
  void* stream;
} oncejit_linear_cross_entropy_arguments;

typedef struct oncejit_linear_gradient {
  size_t size;
  const DLTensor* sums;
  const DLTensor* statistics;
  const DLTensor* loss_gradient;  // one f32, which a mean or a sum must give; null for an unreduced loss
  const DLTensor* gradient;
  void* stream;
} oncejit_linear_gradient;

oncejit_status oncejit_linear_cross_entropy_forward(oncejit_engine* engine,
                                                    const oncejit_linear_cross_entropy_arguments* arguments,
                                                    char** message);
oncejit_status oncejit_linear_cross_entropy_backward(oncejit_engine* engine,
                                                     const oncejit_linear_gradient* arguments,
                                                     char** message);
/// A good number of rows for the `logits` workspace.
oncejit_status oncejit_linear_cross_entropy_chunk_tokens(int64_t tokens, int64_t* chunk, char** message);

typedef struct oncejit_paged_cache {
  size_t size;
  const DLTensor* k;
  const DLTensor* v;
  const DLTensor* k_scale;
  const DLTensor* v_scale;
} oncejit_paged_cache;

typedef struct oncejit_paged_attention_arguments {
  size_t size;
  const DLTensor* q;
  const oncejit_paged_cache* cache;
  const DLTensor* block_table;
  const DLTensor* seq_lens;
  const DLTensor* query_offsets;
  const DLTensor* sinks;
  const DLTensor* out;
  const DLTensor* log_sum_exp;
  const DLTensor* workspace;
  float scale;
  float softcap;
  int64_t window;
  void* stream;
} oncejit_paged_attention_arguments;

oncejit_status oncejit_paged_attention_forward(oncejit_engine* engine,
                                               const oncejit_paged_attention_arguments* arguments,
                                               char** message);
/// How many f32 elements the workspace needs. Only the shapes of q, the cache, `block_table` and
/// `query_offsets` are read, so they need no memory yet.
oncejit_status oncejit_paged_attention_workspace_size(const oncejit_paged_attention_arguments* arguments,
                                                      int64_t* elements, char** message);
oncejit_status oncejit_paged_attention_kernel(oncejit_engine* engine, DLDataType dtype,
                                              DLDataType cache_dtype, int64_t head_dim,
                                              oncejit_kernel* kernel, char** message);

typedef struct oncejit_decode_step_arguments {
  size_t size;
  const DLTensor* q;
  const DLTensor* k;
  const DLTensor* v;
  const DLTensor* q_weight;
  const DLTensor* k_weight;
  const DLTensor* cos;
  const DLTensor* sin;
  const DLTensor* positions;
  const DLTensor* slots;
  const oncejit_paged_cache* cache;
  const DLTensor* q_out;
  float eps;  // has no default
  int32_t rounding;
  int32_t interleaved;
  int32_t rotary_dim;
  void* stream;
} oncejit_decode_step_arguments;

oncejit_status oncejit_decode_step_forward(oncejit_engine* engine,
                                           const oncejit_decode_step_arguments* arguments, char** message);
oncejit_status oncejit_decode_step_kernel(oncejit_engine* engine, DLDataType dtype, DLDataType cache_dtype,
                                          oncejit_kernel* kernel, char** message);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-use-using, modernize-redundant-void-arg)

#endif
