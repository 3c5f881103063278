"""The parts of Dynamo whose reads a record is known to cover. A trace that uses any other is not stored.

A test compares these lists with PyTorch, and fails when it has a part that is in none.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


GUARDS = _names("""
    AUTOGRAD_SAVED_TENSORS_HOOKS BOOL_MATCH BUILTIN_MATCH CLASS_MATCH CLOSURE_MATCH CONSTANT_MATCH
    CONSTANT_SUBCLASS_MATCH DEFAULT_DEVICE DETERMINISTIC_ALGORITHMS DICT_CONTAINS DICT_KEYS_MATCH DICT_NOT_CONTAINS
    DICT_VERSION DUPLICATE_INPUT EMPTY_NN_MODULE_HOOKS_DICT EQUALS_MATCH FUNCTION_MATCH GLOBAL_STATE GRAD_MODE HASATTR
    ID_MATCH MAPPING_KEYS_CHECK MODULE_MATCH NONE_MATCH NOT_NONE_MATCH NOT_PRESENT_IN_GENERIC_DICT SEQUENCE_LENGTH
    SET_CONTAINS SET_NOT_CONTAINS SHAPE_ENV TENSOR_MATCH TORCH_FUNCTION_STATE TYPE_MATCH WEAKREF_ALIVE
""")
REFUSED_GUARDS = _names("""
    COUNT_ITERATOR_MATCH COW_TENSOR_MATCH DISPATCH_KEY_SET_MATCH DTENSOR_SPEC_MATCH DUAL_LEVEL FAKE_SCRIPT_TYPE_MATCH
    FSDP_TRAINING_STATE FUNCTORCH_STACK_MATCH NN_MODULE OPAQUE_OBJ_GUARD_FN_MATCH RANGE_ITERATOR_MATCH
    TENSOR_SUBCLASS_METADATA_MATCH TUPLE_ITERATOR_LEN
""")

#: These name what the trace has made itself. recording/sources.py has those that name something outside it.
INNER_SOURCES = _names("""
    ConstantSource EphemeralSource GlobalStateSource LocalCellSource ShapeEnvSource SyntheticLocalSource TempLocalSource
""")
REFUSED_SOURCES = _names("""
    AttrProxySource BackwardStateSource ChainedSource ConvertIntSource CurrentStreamSource
    DynamicScalarSource FSDPNNModuleSource FlattenScriptObjectSource IndexedSource NegateSource NumpyTensorSource
    RandomValueSource ScriptObjectQualifiedNameSource SubclassAttrListSource TorchFunctionModeStackSource
    TupleIteratorGetItemSource UnwrapCollectiveTensorSource
""")

#: Dynamo's classes for the objects that it meets, without their ending "Variable".
VARIABLES = _names("""
    AttributeError AutocastMode AutogradFunction AutogradFunctionApply AutogradFunctionContext BaseBuiltin BaseList
    BaseTorch BaseUserFunction BoundBuiltinMethod Builtin CallMethod Cell Chain CheckpointHigherOrder ClassMethod
    ClassMethodDescriptor CommonListMethods CondHigherOrder ConstDict Constant ConstantLike ContextVar ContextWrapping
    ContextlibContextManagerLocalGeneratorObject CountIterator DefaultDict DelayGraphBreak Deleted Deque DequeIterator
    DequeReverseIterator DictBuiltin DictItems DictItemsIterator DictIterator DictKeySet DictKeys DictKeysIterator
    DictValues DictValuesIterator DictView DictViewIterator DunderDict DynamoBypassingWrapperHigherOrder
    DynamoConfigPatch ErrorOnGraphBreak Exception FakeId FakeItem Filter FrameSummary FrozenDataClass Frozenset
    FunctionDecoratedByContextlibContextManager FunctoolsPartial FunctorchHigherOrder
    FxTracebackAnnotate GenericContextWrapping GetAttr
    GetAttrBuiltin GetSetDescriptor GradMode HasAttrBuiltin Hints HintsWrapperHigherOrder IgnoredFunction InferenceMode
    Inspect InspectSignature InvokeSubgraphHigherOrder IterBuiltin Iterator Itertools Lambda List ListBuiltin
    ListIterator LocalGeneratorFunction LocalGeneratorObject LoggingLogger Map MappingProxy MemberDescriptor
    MethodDescriptor MethodWrapper MutableMapping NNModuleHooksDict NameError NamedTuple NestedUserFunction NewGlobal
    Null NullContext Object Optimizer OrderedDict OrderedSet OrderedSetClass PolyfilledFunction ProfilerContext
    ProfilerRecordFunctionContext Property PyTreeGetNodeTypeFunction PyTreeTreeIsLeafFunction PythonModule Range
    RangeIterator RemovableHandle RepeatIterator SDPAKernel Set SetAttrBuiltin SetIterator Size SkipFunction Slice
    StaticMethod StopIteration StringFormat StructSequence Super SymNode SysFunction Tensor TorchCtxManagerClass
    TorchFunctionDisable TorchFunctionModeStack TorchHigherOrderOperator TorchInGraphFunction Traceback
    TreeMapOnlyFunction Tuple TupleGetter TupleIterator Typing Unknown UnspecializedBuiltinNNModule
    UnspecializedNNModule UnspecializedPython UserDefined UserDefinedClass UserDefinedConstant UserDefinedDeque
    UserDefinedDict UserDefinedExceptionClass UserDefinedExceptionObject UserDefinedList UserDefinedObject
    UserDefinedSet UserDefinedTuple UserFunction UserMethod WeakRef WhileLoopHigherOrder WithEnterFunction
    WithExitFunction WrapHigherOrder WrapWithAutocastHigherOrder WrapWithSetGradEnabledHigherOrder
    WrappedNestedUserFunction WrappedSkipFunction WrappedUserFunction WrappedUserMethod WrapperDescriptor
    WrapperUserFunction WrapperUserMethod Zip ZipLongest _KwargAttrException
""")
#: They stand for an object until the trace uses it.
LAZY_VARIABLES = _names("LazyVariableTracker LazyConstant ComputedLazyConstant")
