#include "kernels/cpu/routines/record.hpp"

namespace fxfarm::kernels::products {

void Record::integer(Value& value) {
  if (!source_.is_none()) value = b_.load(source_ + words_.size());
  words_.push_back(value);
}

void Record::flag(Value& value) {
  Value word = source_.is_none() ? convert(b_.constant(value, DType::bool_), DType::int64) : Value();
  integer(word);
  value = ne(word, 0);
}

void Record::pointer(Value& value, DType dtype) {
  Value word = value.is_none() ? b_.constant(0) : b_.address(value);
  integer(word);
  if (!source_.is_none()) value = b_.pointer(word, dtype);
}

}  // namespace fxfarm::kernels::products
