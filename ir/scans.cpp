#include "ir/scans.hpp"

namespace fxfarm::ir {

const char* fault_of_scan(std::string_view op, const ArgList& args, std::size_t results, std::size_t region_inputs,
                          std::size_t region_outputs) {
  const bool is_associative = op == associative_scan_op;
  if (args.size() != (is_associative ? 2 : 3)) return "it has the wrong number of arguments";
  const std::size_t first = args[0].list().size();
  const std::size_t sliced = args.end()[-2].list().size();
  if (sliced == 0) return "it needs a tensor to slice";
  if (is_associative ? results != sliced : results < first) return "it has the wrong number of results";
  if (region_inputs != first + sliced + args.back().list().size()) return "its region has the wrong number of inputs";
  return region_outputs == results ? nullptr : "its region needs an output for each result";
}

}  // namespace fxfarm::ir
