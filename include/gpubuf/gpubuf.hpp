// All of the core.
#pragma once

#include <gpubuf/copy.hpp>
#include <gpubuf/copy_batch.hpp>
#include <gpubuf/debug.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/device_copyable.hpp>
#include <gpubuf/device_pool.hpp>
#include <gpubuf/drain.hpp>
#include <gpubuf/error.hpp>
#include <gpubuf/fill.hpp>
#include <gpubuf/launch.hpp>
#include <gpubuf/memory_scope.hpp>
#include <gpubuf/pinned_allocator.hpp>
#include <gpubuf/pinned_buffer.hpp>
#include <gpubuf/pinned_pool.hpp>
#include <gpubuf/staging.hpp>
#include <gpubuf/stream.hpp>
#include <gpubuf/version.hpp>
